"""A service's connection to NATS: publishing, queries and signals."""

import asyncio
import logging
import os
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Self, TypeVar

import nats.errors
from faststream.nats import NatsBroker
from faststream.security import BaseSecurity
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import ConsumerInfo

from skybus_shared.contracts.base import Problem, Query, Refusal, Reply, title_of
from skybus_shared.runtime import nats_transport, pulling, telemetry, topology, wire
from skybus_shared.runtime.nats_access import NatsAccess
from skybus_shared.runtime.nats_rights import ADMIN, inbox_of

log = logging.getLogger(__name__)
Receiver = Callable[[Msg], Awaitable[None]]
Answer = TypeVar("Answer")

ID_HEADER = "Nats-Msg-Id"
PROBLEM_HEADER = "Skybus-Problem"
WORKING_HEADER = "Skybus-Working"  # On what a slow query's owner sends until it has the answer.
LEAVING_HEADER = "Skybus-Leaving"  # On what a replica hands back as it stops.
BUS_ERRORS = (nats.errors.Error, TimeoutError)
QUERY_SECONDS = 5
_CONNECT_SECONDS = 20
_LOOK_SECONDS = 0.4
_OLDEST_SERVER = (2, 10, 23)  # Older ones drop consumer filters, and lose data when they crash.
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "(.+?)"', re.IGNORECASE)
_REMEDY = "Give NATS the accounts that this version's `skybus admin nats-accounts` prints."
_DENIAL_SECONDS = 60  # How long a denial counts against a service's health.


class BusError(Exception):
    pass


class Bus:
    client: Client

    def __init__(self, access: NatsAccess, service: str) -> None:
        self._access = access
        self._service = service
        self._closing = False
        self._last_error = ""
        self._connecting: asyncio.Timeout | None = None
        self._tls_failures: list[Exception] = []
        self._denied: dict[str, float] = {}  # Subjects, in lower case, and when.
        self._consumers: dict[str, Receiver] = {}
        self._pulls: list[asyncio.Task[None]] = []
        self._broker = NatsBroker(
            access.servers,
            name=f"skybus-{service}",
            inbox_prefix=inbox_of(service),
            security=BaseSecurity(access.context) if access.context else None,
            ping_interval=2 if len(access.servers) > 1 else 20,  # A dead host closes no socket.
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.1,  # type: ignore[arg-type]
            error_cb=self._log_error,
            closed_cb=self._exit_unless_closing,
            apply_types=False,
            logger=None,
        )

    @classmethod
    @asynccontextmanager
    async def as_admin(cls, access: NatsAccess) -> AsyncIterator[Self]:
        bus = cls(access, ADMIN)
        try:
            await bus.connect()
            yield bus
        finally:
            await bus.close()

    @property
    def denial(self) -> str | None:
        """What NATS has lately refused this user, if anything."""
        since = time.monotonic() - _DENIAL_SECONDS
        self._denied = {subject: at for subject, at in self._denied.items() if at > since}
        return self._denial_of(min(self._denied)) if self._denied else None

    async def connect(self) -> None:
        nats_transport.install()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as self._connecting:
                self.client = await self._broker.connect()
        except (*BUS_ERRORS, ssl.SSLError) as error:
            self._closing = True
            cause = self._last_error or repr(error)
            if self._tls_failures:
                cause = _about_tls(self._tls_failures[-1])
            raise BusError(
                f"{self._access.variable} leads to no NATS server that takes us: {cause}"
            ) from None
        finally:
            self._connecting = None
        found = self.client.connected_server_version
        if (found.major, found.minor, found.patch) < _OLDEST_SERVER:
            oldest = ".".join(map(str, _OLDEST_SERVER))
            raise BusError(
                f"NATS {found.major}.{found.minor}.{found.patch} is older than {oldest}."
            )

    def consume(self, stream: str, receiver: Receiver) -> None:
        """Reads the service's durable consumer. The receiver must acknowledge each message."""
        self._consumers[stream] = receiver

    async def start(self) -> None:
        await self._broker.start()
        self._pulls = [
            asyncio.create_task(pulling.pull(self.client, stream, self._service, receiver))
            for stream, receiver in self._consumers.items()
        ]
        await self._settle()

    async def close(self) -> None:
        self._closing = True
        for pull in self._pulls:
            pull.cancel()
        await asyncio.gather(*self._pulls, return_exceptions=True)
        with suppress(*BUS_ERRORS):
            async with asyncio.timeout(2):
                await self._broker.stop()

    async def publish(
        self, subject: str, body: bytes, *, message_id: str | None, traceparent: str | None
    ) -> None:
        """Returns once the stream has stored the message."""
        if not self.client.is_connected:  # The client would queue a copy for each try.
            raise nats.errors.ConnectionReconnectingError
        headers = {ID_HEADER: message_id, "traceparent": traceparent}
        await self._broker.publish(
            body,
            subject,
            headers={name: value for name, value in headers.items() if value},
            stream=topology.stream_of(subject),
            timeout=3,
        )

    async def ask(self, query: Query[Reply], *, patience: float = QUERY_SECONDS) -> Reply:
        """Raises the owner's refusal. `patience` is how long to wait for an owner that is down."""
        parent = telemetry.traceparent()
        headers = {"traceparent": parent} if parent else None
        body = wire.encode(query)
        asked_at = time.monotonic()
        while True:
            try:
                reply = await self._request(query.bus_subject(), body, headers, query.seconds)
                if LEAVING_HEADER not in (reply.headers or {}):
                    break
                asked_at = time.monotonic()
            except BUS_ERRORS:
                if self._denied.get(subject := query.bus_subject().lower(), 0) >= asked_at:
                    raise Refusal("internal", f"{self._denial_of(subject)}.", _REMEDY) from None
                if time.monotonic() >= asked_at + patience:
                    silent = (
                        f"The {title_of(query.service)}" if self.client.is_connected else "NATS"
                    )
                    hint = "Try again shortly. `skybus api logs --server-logs` may say why."
                    raise Refusal("unavailable", f"{silent} is not answering.", hint) from None
                await asyncio.sleep(0.05)
        if reply.headers and PROBLEM_HEADER in reply.headers:
            problem = wire.decode(Problem, reply.data)
            raise Refusal(problem.code, problem.detail, problem.hint)
        return wire.decode(query.reply_type(), reply.data)

    async def _request(
        self, subject: str, body: bytes, headers: dict[str, str] | None, seconds: float
    ) -> Msg:
        """However long the answer may take, an owner that has died is not waited for."""
        if seconds <= QUERY_SECONDS:
            return await self.client.request(subject, body, seconds, headers=headers)
        inbox = await self.client.subscribe(self.client.new_inbox())
        try:
            await self.client.publish(subject, body, inbox.subject, headers)
            async with asyncio.timeout(seconds):
                while True:
                    reply = await inbox.next_msg(QUERY_SECONDS)
                    if (reply.headers or {}).get("Status") == "503":
                        raise nats.errors.NoRespondersError
                    if WORKING_HEADER not in (reply.headers or {}):
                        return reply
        finally:
            with suppress(*BUS_ERRORS):
                await inbox.unsubscribe()

    @contextmanager
    def needed(self) -> Iterator[None]:
        """For a call that uses NATS itself, and not a service."""
        away = Refusal("unavailable", "NATS is not answering.", "Try again shortly.")
        if not self.client.is_connected:
            raise away
        try:
            yield
        except BUS_ERRORS:
            raise away from None

    async def worked_off(self, service: str, streams: Iterable[str], *, within: float) -> bool:
        """Waits until the service has handled all that these streams hold for it now."""
        jetstream = self.client.jetstream(timeout=_LOOK_SECONDS)
        with suppress(*BUS_ERRORS):
            async with asyncio.timeout(within):
                for stream in streams:
                    last = (await _answered(partial(jetstream.stream_info, stream))).state.last_seq
                    look = partial(jetstream.consumer_info, stream, service)
                    while True:  # NATS announces no such thing.
                        if _has_passed(await _answered(look), last):
                            break
                        await asyncio.sleep(0.05)
            return True
        return False

    async def signal(self, topic: str, key: str) -> None:
        """Tells whoever is watching to look again. It may be lost, so watchers also use a timer."""
        if self.client.is_connected:
            with suppress(*BUS_ERRORS):
                await self.client.publish(f"skybus.sig.{topic}.{key}")

    @asynccontextmanager
    async def listening(self, subject: str, receiver: Receiver) -> AsyncIterator[None]:
        subscription = await self.client.subscribe(subject, cb=receiver)
        try:
            yield
        finally:
            with suppress(*BUS_ERRORS):
                await subscription.unsubscribe()

    async def drain(self, subscription: Subscription) -> None:
        """Ends a subscription once its receiver has had all that NATS sent to it."""
        await self.client._send_unsubscribe(subscription._id)  # Its own drain flushes only once.
        await self._settle()
        await subscription.drain()  # type: ignore[no-untyped-call]

    @asynccontextmanager
    async def watching(
        self, topic: str, key: str, *also: asyncio.Event
    ) -> AsyncIterator[asyncio.Event]:
        """Each signal sets the event that is returned, and any others given."""
        signalled = asyncio.Event()

        async def receive(_: Msg) -> None:
            for event in (signalled, *also):
                event.set()

        async with self.listening(f"skybus.sig.{topic}.{key}", receive):
            yield signalled

    async def _settle(self) -> None:
        """Returns once NATS has acted on all that we sent. nats-py's first PING overtakes it."""
        await self.client.flush()
        await self.client.flush()

    def _denial_of(self, subject: str) -> str:
        return f"NATS denies its user {self._access.user} the subject {subject}"

    async def _log_error(self, error: Exception) -> None:
        """NATS tells of a denial only here: to its sender, the message just seems lost."""
        if self._connecting and isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError):
            self._tls_failures.append(error)
            if len(self._tls_failures) == 2 * len(self._access.servers):  # Waiting will not help.
                self._connecting.reschedule(0)
        denial = _DENIAL.search(str(error))
        if denial:
            self._denied[denial[2].lower()] = time.monotonic()
        if repr(error) == self._last_error or self._closing:
            return
        self._last_error = repr(error)
        if denial:
            log.error("%s: %s. %s", self._service, self._denial_of(denial[2]), _REMEDY)
        else:
            log.warning("%s: NATS: %r", self._service, error)

    async def _exit_unless_closing(self) -> None:
        # Nothing opens it again, and whatever supervises the process can start it anew.
        if not self._closing:
            log.critical("%s: NATS closed the connection for good; exiting", self._service)
            os._exit(1)


def _about_tls(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        return f"its certificate is refused ({cause}). SKYBUS_NATS_CA_FILE names its authority."
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "it has no TLS, which our settings ask for."
    return f"{error}. It may want a certificate of ours, in SKYBUS_NATS_CERT_FILE."


async def _answered(call: Callable[[], Awaitable[Answer]]) -> Answer:
    """NATS drops a call that comes during an election."""
    while True:
        with suppress(nats.errors.TimeoutError):
            return await call()


def _has_passed(consumer: ConsumerInfo, sequence: int) -> bool:
    is_idle = not (consumer.num_pending or consumer.num_ack_pending)
    return is_idle or bool(consumer.ack_floor and consumer.ack_floor.stream_seq >= sequence)
