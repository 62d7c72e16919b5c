"""Faults of the server's processes, connections, messages and disks."""

import asyncio
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import asyncpg
import nats.errors

from skybus_shared.runtime import topology
from skybus_standalone.services import ROLES
from tests.chaos import disks
from tests.chaos.faults.hunting import HUNT_SECONDS, freeze, hunt, moments
from tests.chaos.installation import PROCESSES

_DATABASE_AWAY = OSError, asyncpg.PostgresError, asyncpg.InterfaceError


class ServerFaults:
    def __init__(self, bus):
        self._bus = bus
        self._turns = defaultdict(threading.Lock)

    def kill(self, blow, dice):
        with self._claim(dice.choice(PROCESSES[blow.target])) as (name, family):
            if family:
                self._bus.end(name)
                time.sleep(blow.seconds / 2)  # Its start takes time too.
                self._bus.revive(name)
                return name
        return None

    def pause(self, blow, dice):
        with self._claim(dice.choice(PROCESSES[blow.target])) as (name, family):
            return name if freeze(family, blow.seconds) else None

    def cut(self, blow, dice):
        line = self._bus.lines[name := dice.choice(PROCESSES[blow.target])]
        with self._turns["cut", name], line.shut():
            before = line.connections
            time.sleep(blow.seconds)
            return name if hunt(lambda: line.connections > before) else None

    def cut_database(self, blow, dice):
        """One service loses its connections, and is refused new ones."""
        role = dice.choice(sorted(ROLES.values()))
        cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1"
        with self._turns[role]:
            try:
                self._sql(f"ALTER ROLE {role} CONNECTION LIMIT 0")
                ended = self._sql(cut, role)
                time.sleep(blow.seconds)
            finally:
                self._sql(f"ALTER ROLE {role} CONNECTION LIMIT -1")
        return role if ended else None

    def repeat(self, blow, dice):
        line = self._bus.lines[name := dice.choice(PROCESSES[blow.target])]
        with self._turns["repeat", name], line.losing_acknowledgements() as lost:
            time.sleep(blow.seconds)
            return name if hunt(lambda: lost) else None

    def reorder(self, blow, dice):
        """Takes messages as a replica would, and hands each back to come after later ones."""
        held = []

        async def hold_back(jetstream, stream):
            pull = await jetstream.pull_subscribe_bind(blow.target, stream)
            ends_at = time.monotonic() + blow.seconds
            while time.monotonic() < ends_at + HUNT_SECONDS * (not held):
                with suppress(TimeoutError):
                    [message] = await pull.fetch(timeout=1)
                    await message.nak(delay=dice.uniform(2, 5))
                    held.append(message)

        async def on_each_stream(jetstream):
            streams = topology.COMMANDS, topology.EVENTS, topology.LOGS
            # A service has no consumer of some, and NATS may be away.
            holding = (hold_back(jetstream, stream) for stream in streams)
            await asyncio.gather(*holding, return_exceptions=True)

        with suppress(nats.errors.Error, OSError):
            self._bus.with_jetstream(on_each_stream)
        return blow.target if held else None

    def fill(self, blow, _):
        with self._turns["fill", blow.target], disks.filler(self._bus.folder, blow.target) as fill:
            fill()
            for _ in moments(blow.seconds):
                fill()
        return blow.target

    @contextmanager
    def _claim(self, name):
        with self._bus.claims[name]:
            yield name, self._bus.family(name)

    def _sql(self, *statement):
        for _ in moments(300):
            with suppress(*_DATABASE_AWAY):
                return self._bus.sql(*statement)
        raise TimeoutError("Postgres has not come back")
