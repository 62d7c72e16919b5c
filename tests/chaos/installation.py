"""The server under test: each process on its own, and started again whenever it is found dead."""

import threading
from collections import Counter
from contextlib import ExitStack, suppress

import psutil

from skybus_shared.runtime.nats_accounts import url_variable
from skybus_shared.runtime.nats_rights import BALANCER
from tests.chaos import disks, safeguards
from tests.chaos.nats_line import NatsLine
from tests.chaos.plan import SERVICES
from tests.long.replicated import kind_of
from tests.long.valve import valve_to
from tests.system.deployment import Deployment
from tests.waiting import alive

LISTING_LAG_SECONDS = 0.5
_CLOUD = {
    "enabled": True,
    "disk_price": 0.01,
    "create_seconds": 0.2,
    "listing_lag_seconds": LISTING_LAG_SECONDS,
    "call_timeout_seconds": 15,  # No pause is longer.
}
_CONFIG = {
    "serve": {"always_link": True},
    "cancel_grace_seconds": 3,  # Longer than it takes to start the next attempt.
    "sweep_seconds": 10,
    "stray_grace_seconds": 86400,  # So that no sweep hides a leak.
}
# When one of these is paused, the other takes over its leases, and it wakes to find them gone.
_DOUBLED = "provisioner", "job-controller"
_BACKENDS = "postgres", "nats"
PROCESSES = {
    **{name: [f"{name}.a", f"{name}.b"] if name in _DOUBLED else [name] for name in SERVICES},
    **{name: [name] for name in _BACKENDS},
}


class Installation(Deployment):
    """Whoever holds a process's lock in `claims` decides whether it lives."""

    def __init__(self, folder, seed, *, small_disks, without=None):
        super().__init__(folder)
        self.claims = {name: threading.Lock() for names in PROCESSES.values() for name in names}
        self.lines = {}
        self.deaths = Counter()  # Those that no fault was aimed at.
        self._seed, self._small_disks, self._without = seed, small_disks, without
        self._cloud_faults = set()
        self._nats_log_start = 0  # Of its present run.
        self._configuring = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        with ExitStack() as stack:
            for name in disks.DISKS if self._small_disks else ():
                stack.enter_context(disks.mounted(self.folder, name))
            super().__enter__()
            stack.push(super().__exit__)
            self.set_cloud_fault(None, on=False)
            for service in SERVICES:
                for name in PROCESSES[service]:
                    line = valve_to(self.backends.url_for(service), NatsLine)
                    self.lines[name] = stack.enter_context(line)
                    stack.callback(self.end, name)
            self.start(*self.lines)
            for name in self.claims:
                keeper = threading.Thread(target=self._keep, args=[name])
                keeper.start()
                stack.callback(keeper.join)
            stack.callback(self._closing.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def environment(self, name):
        return super().environment(name) | {url_variable(kind_of(name)): self.lines[name].nats_url}

    def spawn(self, name):
        is_patched = self._without and safeguards.SAFEGUARDS[self._without][0] == kind_of(name)
        program = ["-P", safeguards.__file__, self._without] if is_patched else None
        super().spawn(name, [kind_of(name)], program)

    def family(self, name):
        """The processes that stand or fall as one, if it lives."""
        child = self._child(name)
        with suppress(psutil.NoSuchProcess):
            if child and alive(child.pid):
                head = psutil.Process(child.pid)
                return [head, *(head.children() if name in (BALANCER, "postgres") else ())]
        return []

    def end(self, name):
        """SIGKILL. Postgres's backends are left to notice."""
        if name in _BACKENDS:
            self._child(name).kill()
        elif name in self.processes:
            workers = self.family(name)[1:]
            self.kill(name)
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()

    def revive(self, name):
        self.end(name)
        if name not in _BACKENDS:
            self.spawn(name)
        else:
            if name == "nats":
                self._nats_log_start = self.backends.nats.log.stat().st_size
            with suppress(RuntimeError, OSError):  # Its disk may be full. Its keeper tries again.
                self._child(name).start()

    def set_cloud_fault(self, fault, *, on):
        """While it is on, it strikes each call that it can."""
        with self._configuring:
            self._cloud_faults = self._cloud_faults - {fault} | ({fault} if on else set())
            faults = dict.fromkeys(self._cloud_faults, 1)
            self.configure(sim=_CLOUD | {"seed": self._seed, "faults": faults}, **_CONFIG)

    def _child(self, name):
        return getattr(self.backends, name) if name in _BACKENDS else self.processes.get(name)

    def _keep(self, name):
        while not self._closing.wait(0.5):
            with self.claims[name]:
                if not alive(self._child(name).pid):
                    self.deaths[name] += 1
                    self.revive(name)
                elif name == "nats" and self._is_nats_due():
                    self.deaths["nats, after a full disk"] += 1
                    self.revive(name)

    def _is_nats_due(self):
        """By the rule of the standalone server's supervisor."""
        nats = self.backends.nats
        with nats.log.open(errors="replace") as log:
            log.seek(self._nats_log_start)
            return nats.program.has_room() and any(map(nats.program.tells_of_jam, log))
