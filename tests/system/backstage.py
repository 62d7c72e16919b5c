"""Looks into a deployment's Postgres and NATS, and meddles there, behind the services' backs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import asyncpg
import nats
from anyio.from_thread import start_blocking_portal

from skybus_shared.runtime.nats_access import NatsAccess
from tests.waiting import LIMIT_SECONDS


def run_apart(coroutine):
    """In a thread of its own: Playwright keeps a loop running in the tests' thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


class Backstage:
    """Waits ask again and again, so it keeps its connections to Postgres and the messages read."""

    def __init__(self, backends, environ):
        self.backends = backends
        self._extra = environ
        self._messages = {}

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.backends)
            self._portal = stack.enter_context(start_blocking_portal())
            self._pool = self._portal.call(self._new_pool)
            stack.callback(self._portal.call, self._pool.terminate)
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._opened.close()

    def sql(self, statement, *arguments):
        return self._portal.call(self._pool.fetch, statement, *arguments)

    def stream(self, name):
        """Every message that a stream holds."""

        async def read(jetstream):
            info = await jetstream.stream_info(name)
            state, known = info.state, self._messages.setdefault((name, info.created), {})
            numbers = range(state.first_seq, state.last_seq + 1) if state.messages else ()
            if len(numbers) != state.messages:  # Some are gone from between the others.
                known = {}
            for number in numbers:
                if number not in known:
                    with suppress(nats.js.errors.NotFoundError):
                        known[number] = await jetstream.get_msg(name, number)
            return [known[number] for number in numbers if number in known]

        return self.with_jetstream(read)

    def events(self, noun):
        messages = self.stream("SKYBUS_EVENTS")
        return [json.loads(m.data) for m in messages if m.subject.startswith(f"skybus.evt.{noun}.")]

    def consumer(self, service, stream="SKYBUS_COMMANDS"):
        return self.with_jetstream(lambda js: js.consumer_info(stream, service))

    def hold_back(self, service, command, *, count):
        """Takes the waiting commands, and dies as a replica would with this one in hand."""

        async def take(jetstream):
            pull = await jetstream.pull_subscribe_bind(service, "SKYBUS_COMMANDS")
            taken = [(await pull.fetch(timeout=LIMIT_SECONDS))[0] for _ in range(count)]
            for message in taken:
                if not message.subject.endswith(command):
                    await message.nak()

        self.with_jetstream(take)

    def wake(self, service, kind):
        """Makes a reconciler's work due now."""
        self.sql(f"UPDATE {service}.leases SET due_at = now() WHERE kind = $1", kind)
        self._with_nats(lambda nc: nc.publish(f"skybus.sig.lease.{service}.{kind}.all"))

    def purge(self, stream, subject):
        self.with_jetstream(lambda js: js.purge_stream(stream, subject=subject))

    def with_jetstream(self, use):
        return self._with_nats(lambda connection: use(connection.jetstream()))

    def _with_nats(self, use):
        async def connect():
            access = NatsAccess.read({**self._extra, "URL": self.backends.nats_url}, "URL")
            async with await nats.connect(access.servers, tls=access.context) as connection:
                return await use(connection)

        return run_apart(connect())

    async def _new_pool(self):
        def connect(*_, **options):
            return asyncpg.connect(self.backends.admin_database_url, **options)

        # No statement is kept, since a restore replaces the tables.
        return await asyncpg.create_pool(connect=connect, min_size=0, statement_cache_size=0)
