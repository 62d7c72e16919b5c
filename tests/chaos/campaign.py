"""Runs the work, strikes it with waves of faults, lets it settle, and gathers the evidence."""

import csv
import io
import json
import random
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict

import psutil

from skybus import Client, SkybusError
from skybus_shared.runtime import topology
from tests.chaos.evidence import Evidence, Machine, Run, Strike
from tests.chaos.faults import Faults
from tests.chaos.user import User
from tests.chaos.work import Work
from tests.system.deployment import TOKEN

WAVE = 12  # Faults, which begin within a few seconds of each other.
_WAVE_SECONDS = 5
_WAVES_BEHIND = 4  # The faults wait for an activity that has done nothing for so many.
_TRIES = 20  # For a fault that finds nothing to bite.
STALL_SECONDS = 240  # With no fault, and no progress.


class Stalled(Exception):
    pass


class Campaign:
    def __init__(self, bus, blows, seed):
        self._bus, self._blows, self._dice = bus, blows, random.Random(seed)
        self._records = bus.folder / "records"
        self._records.mkdir()
        self._client = Client(
            bus.url("gateway"), TOKEN, retry_for=STALL_SECONDS, on_progress=lambda _: None
        )
        self._user = User(self._client, self._records)
        self._work = Work(self._user, seed)
        self._faults = Faults(bus, self._records)
        self._strikes, self._ledger = [], {}

    def run(self, tell):
        for phase in self._begin, lambda: self._storm(tell), self._settle, self._look_back:
            try:
                phase()
            except Stalled as stall:
                self._user.troubles.append(f"for {STALL_SECONDS} s, nothing came of {stall}")
            except SkybusError as error:
                self._user.troubles.append(repr(error))
        return self._evidence()

    def _begin(self):
        self._user.in_background("the start of the pool", self._work.prepare)
        self._await_threads()
        self._work.start()
        self._await(self._work.yet_to_begin)

    def _storm(self, tell):
        queue = deque((blow, 1) for blow in self._blows)
        history = deque([dict.fromkeys(self._work.steps, 0)], _WAVES_BEHIND)
        while queue and not self._user.troubles:
            wave = [queue.popleft() for _ in range(min(WAVE, len(queue)))]
            delays = [self._dice.uniform(0, _WAVE_SECONDS * len(wave) / WAVE) for _ in wave]
            with ThreadPoolExecutor(WAVE) as threads:
                strikes = list(threads.map(self._strike, (blow for blow, _ in wave), delays))
            for (blow, tries), strike in zip(wave, strikes, strict=True):
                if not strike.victim and tries < _TRIES:
                    queue.appendleft((blow, tries + 1))
            if len(history) == _WAVES_BEHIND:
                self._await(lambda: self._idle_since(history[0]))
            history.append(dict(self._work.steps))
            tell(sum(bool(each.victim) for each in self._strikes), self._user.jobs)

    def _idle_since(self, earlier):
        """After trouble, an activity may have ended."""
        idle = [name for name, steps in self._work.steps.items() if steps == earlier[name]]
        return [] if self._user.troubles else idle

    def _strike(self, blow, delay):
        time.sleep(delay)
        began = time.time()
        victim = self._faults.strike(blow)
        self._strikes.append(strike := Strike(blow.action, blow.target, began, time.time(), victim))
        with (self._bus.folder / "faults.jsonl").open("a") as file:
            file.write(json.dumps(asdict(strike)) + "\n")
        return strike

    def _settle(self):
        self._work.wind_down()
        self._await_threads()
        self._user.in_background("the end of the pool", self._work.clear)
        self._await_threads()
        self._await(lambda: [f"cluster {each.name}" for each in self._client.status()])

    def _look_back(self):
        def read():
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(self._user.look_back, self._user.tickets))
            self._ledger = Counter()
            lines = b"".join(self._client.costs.export()).decode()
            for line in csv.DictReader(io.StringIO(lines)):
                self._ledger[line["ResourceId"]] += float(line["BilledCost"])

        def unread():
            count = sum(not ticket.job.stored.ended for ticket in self._user.tickets)
            return [f"the reading of the ledger and {count} logs"] if reader.is_alive() else []

        reader = self._user.in_background("the last reading", read)
        self._await(unread)

    def _await_threads(self):
        self._await(lambda: [thread.name for thread in self._user.threads if thread.is_alive()])

    def _await(self, lagging):
        """Until it names nothing. The limit is on progress, since the machine may be slow."""
        last, changed_at = None, time.monotonic()
        while names := lagging():
            if names != last:
                last, changed_at = names, time.monotonic()
            if time.monotonic() > changed_at + STALL_SECONDS:
                raise Stalled(", ".join(names))
            time.sleep(0.25)

    def _evidence(self):
        bus = self._bus
        letters = [f"a dead letter: {each.headers}" for each in bus.stream(topology.DEAD_LETTERS)]
        return Evidence(
            planned=[blow[:2] for blow in self._blows],
            strikes=self._strikes,
            jobs=self._user.jobs,
            runs=list(filter(None, map(Run.read, sorted(self._records.iterdir())))),
            machines=[Machine(m.id, m.status, m.cost) for m in bus.machines(ended=True)],
            processes=list(_processes_in(bus.home.providers / "sim/machines")),
            ledger=dict(self._ledger),
            answers=self._work.answers,
            troubles=[*self._user.troubles, *letters],
        )


def _processes_in(folder):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(f"{folder}/"):
                yield f"{process.name()} ({process.pid}) in {process.cwd()}"
