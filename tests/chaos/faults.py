"""The faults. Each lasts its blow's seconds, heals, and returns what it bit, or None."""

import asyncio
import random
import signal
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress

import asyncpg
import nats.errors
import psutil

from skybus_shared.contracts.base import Refusal
from skybus_shared.link.leftovers import Family
from skybus_shared.link.relay import STATE_FOLDER
from skybus_shared.runtime import topology
from skybus_standalone.services import ROLES
from tests.chaos import disks
from tests.chaos.evidence import Run
from tests.chaos.installation import PROCESSES
from tests.chaos.work import LONG_MANAGED_JOB
from tests.waiting import alive

_HUNT_SECONDS = 6  # How much longer a fault waits for something to bite.
_DATABASE_AWAY = OSError, asyncpg.PostgresError, asyncpg.InterfaceError


def _moments(seconds):
    ends_at = time.monotonic() + seconds
    yield
    while time.monotonic() < ends_at:
        time.sleep(0.1)
        yield


def _hunt(look):
    return next(filter(None, (look() for _ in _moments(_HUNT_SECONDS))), None)


def _signal(processes, number):
    """Says whether any got it."""
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached


def _freeze(processes, seconds):
    try:
        is_frozen = _signal(processes, signal.SIGSTOP)
        time.sleep(seconds)
    finally:
        _signal(processes, signal.SIGCONT)
    return is_frozen


def _founder(home, family):
    """As a list: the first process of one of a node's families, if it lives."""
    with suppress(psutil.NoSuchProcess, OSError):
        for pid, _ in sorted(Family(home, family).roots, key=lambda root: int(root[1]))[:1]:
            process = psutil.Process(pid)
            if alive(pid) and process.cwd().startswith(str(home)):  # Its id may be another's now.
                return [process]
    return []


class Faults:
    def __init__(self, bus, records):
        self._bus, self._records = bus, records
        self._machines = bus.home.providers / "sim/machines"
        self._turns = defaultdict(threading.Lock)

    def strike(self, blow):
        special = getattr(self, f"_{blow.action}_{blow.target}", None)
        return (special or getattr(self, f"_{blow.action}"))(blow, random.Random(blow.seed))

    def _kill(self, blow, dice):
        with self._claim(dice.choice(PROCESSES[blow.target])) as (name, family):
            if family:
                self._bus.end(name)
                time.sleep(blow.seconds / 2)  # Its start takes time too.
                self._bus.revive(name)
                return name
        return None

    def _pause(self, blow, dice):
        with self._claim(dice.choice(PROCESSES[blow.target])) as (name, family):
            return name if _freeze(family, blow.seconds) else None

    def _kill_agent(self, _, dice):
        machine, agent = self._on_a_node(dice, lambda home: _founder(home, "agent"))
        return machine if _signal(agent, signal.SIGKILL) else None

    def _pause_agent(self, blow, dice):
        machine, agent = self._on_a_node(dice, lambda home: _founder(home, "agent"))
        return machine if _freeze(agent, blow.seconds) else None

    def _kill_runner(self, _, dice):
        """On a spot machine, since only managed work promises to outlive that."""
        spot = {machine.id for machine in self._bus.machines() if machine.use_spot}

        def runners(home):
            attempts = (home / STATE_FOLDER).glob("attempts/*") if home.parent.name in spot else ()
            return [runner for each in attempts for runner in _founder(home, each.name)][:1]

        machine, runner = self._on_a_node(dice, runners)
        return machine if _signal(runner, signal.SIGKILL) else None

    def _cut_node(self, blow, dice):
        machine, relay = self._on_a_node(dice, lambda home: _founder(home, "relay"))
        if not _signal(relay, signal.SIGKILL):
            return None
        for _ in _moments(blow.seconds):
            _signal(_founder(self._machines / machine / "home", "relay"), signal.SIGKILL)
        return machine

    def _pause_link(self, blow, dice):
        machine, relay = self._on_a_node(dice, lambda home: _founder(home, "relay"))
        return machine if _freeze(relay, blow.seconds) else None

    def _cut(self, blow, dice):
        line = self._bus.lines[name := dice.choice(PROCESSES[blow.target])]
        with self._turns["cut", name], line.shut():
            before = line.connections
            time.sleep(blow.seconds)
            return name if _hunt(lambda: line.connections > before) else None

    def _cut_database(self, blow, dice):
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

    def _repeat(self, blow, dice):
        line = self._bus.lines[name := dice.choice(PROCESSES[blow.target])]
        with self._turns["repeat", name], line.losing_acknowledgements() as lost:
            time.sleep(blow.seconds)
            return name if _hunt(lambda: lost) else None

    def _reorder(self, blow, dice):
        """Takes messages as a replica would, and hands each back to come after later ones."""
        held = []

        async def hold_back(jetstream, stream):
            pull = await jetstream.pull_subscribe_bind(blow.target, stream)
            ends_at = time.monotonic() + blow.seconds
            while time.monotonic() < ends_at + _HUNT_SECONDS * (not held):
                with suppress(TimeoutError):
                    [message] = await pull.fetch(timeout=1)
                    await message.nak(
                        delay=dice.uniform(1, 5) * (message.metadata.num_delivered < 3)
                    )
                    held.append(message)

        async def on_each_stream(jetstream):
            streams = topology.COMMANDS, topology.EVENTS, topology.LOGS
            # A service has no consumer of some, and NATS may be away.
            holding = (hold_back(jetstream, stream) for stream in streams)
            await asyncio.gather(*holding, return_exceptions=True)

        with suppress(nats.errors.Error, OSError):
            self._bus.with_jetstream(on_each_stream)
        return blow.target if held else None

    def _fill(self, blow, _):
        with self._turns["fill", blow.target], disks.filler(self._bus.folder, blow.target) as fill:
            fill()
            for _ in _moments(blow.seconds):
                fill()
        return blow.target

    def _cloud(self, blow, _):
        with self._turns["cloud", blow.target]:
            before = self._times_struck(blow.target)
            self._bus.set_cloud_fault(blow.target, on=True)
            try:
                time.sleep(blow.seconds)
                return _hunt(lambda: self._times_struck(blow.target) > before and blow.target)
            finally:
                self._bus.set_cloud_fault(blow.target, on=False)

    def _preempt_any(self, blow, dice):
        def take():
            spot = [m.id for m in self._bus.machines() if m.use_spot and not m.reclaim_at]
            return spot and self._take(dice.choice(spot), dice.choice([0, 0, blow.seconds]))

        return _hunt(take)

    def _preempt_warned(self, blow, _):
        """Its job works on through the notice, while the next machine comes up."""

        def take():
            runs = filter(None, map(Run.read, self._records.glob(f"{LONG_MANAGED_JOB}.*")))
            working = [run.machine for run in runs if run.last_seen > time.time() - 1]
            return working and self._take(working[0], notice)

        notice = 4 + blow.seconds / 2
        with self._turns["warned"]:
            if machine := _hunt(take):
                time.sleep(notice)
                self._bus.machines()  # The cloud acts only when it is called.
        return machine

    def _take(self, machine, notice):
        with suppress(Refusal, OSError):  # It has just gone, or has no room for the notice.
            self._bus.simulate(lambda sim: sim.preempt([machine], notice))
            return machine

    @contextmanager
    def _claim(self, name):
        with self._bus.claims[name]:
            yield name, self._bus.family(name)

    def _on_a_node(self, dice, find):
        """A machine, and the processes that `find` has found in its home."""

        def look():
            names = sorted(folder.name for folder in self._machines.glob("sim-*"))
            dice.shuffle(names)
            with suppress(FileNotFoundError):
                for name in names:
                    if found := find(self._machines / name / "home"):
                        return name, found
            return None

        return _hunt(look) or (None, [])

    def _sql(self, *statement):
        for _ in _moments(300):
            with suppress(*_DATABASE_AWAY):
                return self._bus.sql(*statement)
        raise TimeoutError("Postgres has not come back")

    def _times_struck(self, fault):
        books = self._bus.home.providers / "sim/cloud.sqlite"
        with closing(sqlite3.connect(books, timeout=60)) as db:
            return sum(n for [n] in db.execute("SELECT count FROM rolls WHERE fault = ?", [fault]))
