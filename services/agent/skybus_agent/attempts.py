"""The attempts on this node: starts their runners, finds them again, and forgets them."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator

from skybus_agent import api_access, containers, peers, runners, secret_files, task_folder
from skybus_agent.journal import Identity, Journal, State
from skybus_agent.node import Node
from skybus_agent.past import Past, claim_epoch
from skybus_agent.progress import Ending
from skybus_agent.runners import Runners
from skybus_agent.steps import Work
from skybus_shared.link import leftovers, processes
from skybus_shared.link.protocol import AttemptSpec, DesiredAttempt, Outcome, Report
from skybus_shared.link.relay import STATE_FOLDER

_PARK_SECONDS = 5  # For a runner to end what `run` has left behind.
_ERASED = f"its journal was deleted: leave ~/{STATE_FOLDER} alone"


class Attempt:
    def __init__(self, node: Node, runners: Runners, journal: Journal, identity: Identity) -> None:
        self.journal, self.identity = journal, identity
        self.state = State(begun=False)
        self.size = self.acknowledged = 0
        self.wanted = True
        self.erased = False  # Its journal is gone, with any output that was not yet sent.
        self.news = asyncio.Event()  # For whoever ships its output.
        self.watcher: asyncio.Future[None] | None = None
        self.peers = peers.Peers(node, journal.folder)
        self.api_listener: socket.socket | None = None  # Its runner's, with api_server_access.
        self._node, self._runners = node, runners
        self._runner: socket.socket | None = None
        self._line: socket.socket | None = None  # To its runner's process, if we started that.
        self._orders: dict[str, object] = {}
        self._peers_listed: dict[str, str] = {}
        self._has_resumed = False

    def report(self) -> Report:
        state, ended = self.state, self.state.outcome is not None
        return Report(
            id=self.identity.id,
            step=state.step,
            begun=state.begun,
            waiting=state.waiting,
            restoring=state.restoring,
            saving=state.saving,
            outcome=state.outcome,
            exit_code=state.exit_code,
            reason=state.reason,
            started_at=state.started_at,
            ran_at=state.ran_at,
            marks=list(state.marks),
            ended_at=state.changed_at if ended else None,
            saves=state.saves,
            saved_at=state.saved_at,
            warned=state.warned,
            timed_out=state.timed_out,
            ports=list(state.ports),
            proof_port=state.proof_port,
            log_size=self.size if ended and not (self.erased or state.is_log_cut) else None,
            drained=self.drained,
        )

    @property
    def is_taken_on(self) -> bool:
        """Until then there is nothing to report."""
        return self.state.started_at is not None or self.state.outcome is not None

    @property
    def drained(self) -> bool:
        return self.state.outcome is not None and (self.erased or self.acknowledged >= self.size)

    def start(self, item: DesiredAttempt, spec: AttemptSpec, shared_host: bool) -> None:
        if peers.is_grouped(spec):
            self.peers.create(item["peers"], shared_host)
        work = Work(self._node, self.identity, spec, self.journal.folder, shared_host)
        with self._new_listener() as listener:
            self._line = self._runners.start(work, item["allowed_steps"], listener)
        self._orders["allowed_steps"] = item["allowed_steps"]

    @contextmanager
    def _new_listener(self) -> Iterator[socket.socket]:
        # The socket exists before the runner, which alone keeps it. So an agent that finds it
        # dead, and no state, knows that nothing has run and nothing will.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.journal.socket_path)
            listener.listen(64)
            yield listener
        self.attach()

    def attach(self) -> bool:
        runner = socket.socket(socket.AF_UNIX)
        try:
            runner.connect(self.journal.socket_path)
        except (ConnectionError, FileNotFoundError):
            runner.close()
            return False
        runner.setblocking(False)
        self._runner = runner
        return True

    def order(self, name: str, value: object) -> None:
        if self._orders.get(name) != value:
            self._orders[name] = value
            with suppress(OSError):  # The watcher sees to a runner that has gone.
                if self._runner:
                    self._runner.send(json.dumps({name: value}).encode() + b"\n")

    def follow(self, item: DesiredAttempt) -> None:
        if item["peers"] != self._peers_listed:  # First, since `run` counts on them.
            self._peers_listed = item["peers"]
            self.peers.update(item["peers"])
        if item["notice"] and "notice" not in self._orders:
            self.order("notice", item["notice"])
        if item["cancel"]:
            self.order("cancel", "")
        else:
            self.order("allowed_steps", item["allowed_steps"])

    async def park(self) -> bool:
        """Before the machine stops. Says whether its last save can be made when it starts again."""
        deadline = time.monotonic() + _PARK_SECONDS
        while self.watcher and self.state.saving and time.monotonic() < deadline:
            with suppress(OSError):
                if self.journal.last_save_path.exists():
                    (self.journal.folder / "parked").touch()
                    return True
            await asyncio.sleep(0.05)
        return False

    def acknowledge(self, offset: int) -> None:
        self.refresh()
        self.acknowledged = max(self.acknowledged, min(offset, self.size))
        self._free_output()

    def refresh(self) -> None:
        if self.state.outcome is None:
            self.state = self.journal.state() or self.state  # First: an outcome fixes the size.
            self.size = max(self.journal.size(), self.acknowledged)
        self.news.set()

    def conclude(self, outcome: Outcome, reason: str | None) -> None:
        """Gives the outcome of an attempt that has no runner to do it."""
        self.state = self.state._replace(
            waiting=False, outcome=outcome, reason=reason, changed_at=time.time()
        )
        with suppress(OSError):  # On a full disk it is still reported.
            self.journal.save(self.state)
            claim_epoch(self._node.state, self.identity)

    async def watch(self, changed: Callable[[], None]) -> None:
        """Returns once it has an outcome."""
        if self._runner:
            with self._runner, suppress(ConnectionError):
                while (news := await api_access.hear(self._runner))[0]:
                    self.api_listener = news[1] or self.api_listener
                    self.refresh()
                    changed()
            self._runner = self.api_listener = None
        self.refresh()
        if self._line and self.state.outcome:
            self._runners.keep(self._line)
        elif self._line:  # It must get no other attempt, as its family is about to be killed.
            self._line.close()
        self._line = None
        if self.state.outcome is None:
            family = leftovers.Family(self._node.home, self.journal.folder.name)
            ending = containers.begin_ending(self._node, family.name, 0)
            while ending and ending.poll() is None:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            # Nothing announces the death of a process that is not our child.
            while not processes.kill_all(lambda: leftovers.members([family]), 0.1):  # noqa: ASYNC110
                await asyncio.sleep(1)
            secret_files.release(self._node, family.name)
            self.refresh()
            if self._resume(family):
                return await self.watch(changed)
            cause = "the machine restarted" if family.rebooted else "its runner process died"
            cause = ": ".join(filter(None, [cause, self.state.reason]))
            self.erased = self.erased or self.journal.identity() is None
            self.conclude("lost", _ERASED if self.erased else cause)
            family.forget()
        return self._free_output()

    def _resume(self, family: leftovers.Family) -> bool:
        """After a crash of the machine, files may have lost what was written to them."""
        is_sound = not family.rebooted or (self.journal.folder / "parked").exists()
        with suppress(OSError):
            set_down = leftovers.read_json(self.journal.last_save_path)
            if set_down and is_sound and self.state.outcome is None and not self._has_resumed:
                self._has_resumed = True
                spec, ending, finish = set_down
                Path(self.journal.socket_path).unlink(missing_ok=True)
                work = Work(self._node, self.identity, spec, self.journal.folder, True)
                with self._new_listener() as listener:
                    runners.resume(work, Ending(*ending), finish, listener)
                orders, self._orders = self._orders, {}
                for name, value in orders.items():
                    self.order(name, value)
                return True
        return False

    def _free_output(self) -> None:
        with suppress(OSError):  # At worst some output is sent again.
            self.journal.acknowledge(self.acknowledged, final=self.drained)


class Attempts:
    def __init__(self, node: Node, changed: Callable[[], None]) -> None:
        self.by_id: dict[str, Attempt] = {}
        self.erased = False
        self._node, self._changed = node, changed
        self._runners = Runners()
        self._past = Past(node.state)
        self._last_busy = 0.0
        self._new_ids: dict[str, str] = {}  # By those that their runners know.

    def recover(self) -> None:
        for folder in self._node.state.glob("attempts/*"):
            journal = Journal(folder)
            identity = journal.identity()
            attempt = identity and Attempt(self._node, self._runners, journal, identity)
            if attempt and (attempt.attach() or journal.state()):
                attempt.acknowledged = journal.acknowledged()
                attempt.refresh()
                self._track(attempt)
                if renamed := journal.renamed():
                    self._rename(attempt, renamed)
            else:
                journal.remove()
        in_use = {attempt.journal.folder.name for attempt in self.by_id.values()}
        for family in leftovers.Family.recorded(self._node.home):
            if family.name not in {*in_use, "agent"} and not leftovers.members([family]):
                family.forget()

    def apply(self, desired: list[DesiredAttempt], shared_host: bool, *, restored: bool) -> None:
        wanted = {item["id"] for item in desired}
        if restored:
            self._recognise(desired, wanted)
        for attempt in list(self.by_id.values()):
            attempt.wanted = attempt.identity.id in wanted
            if not attempt.wanted:
                if not restored:
                    attempt.order("cancel", "")
                self._forget_if_done(attempt)
        for item in desired:
            on_hold = not (item["spec"] or item["allowed_steps"] or item["cancel"])
            if (on_hold or self.erased) and item["id"] not in self.by_id:
                continue
            attempt = self.by_id.get(item["id"]) or self._admit(item, shared_host, restored)
            attempt.follow(item)
        self._changed()

    def count_unknown(self) -> int:
        return sum(each.state.is_working and not each.wanted for each in self.by_id.values())

    def addressed(self, request: Any) -> Any:
        """A runner's request, under the id by which the server knows its attempt."""
        if isinstance(request, dict) and request.get("attempt") in self._new_ids:
            return {**request, "attempt": self._new_ids[request["attempt"]]}
        return request

    def erase(self) -> None:
        """The state folder is gone. Runners end themselves, and new work is for the next agent."""
        self.erased = True
        for attempt in self.by_id.values():
            attempt.erased = attempt.erased or not attempt.drained
            attempt.news.set()

    async def end_all(self, reason: str) -> None:
        """But for those that only wait to save, which do so when the provisioner is back."""
        ending = [attempt for attempt in list(self.by_id.values()) if not await attempt.park()]
        for attempt in ending:
            attempt.order("cancel", reason)
        await asyncio.gather(*(attempt.watcher for attempt in ending if attempt.watcher))
        if len(ending) < len(self.by_id):
            os.sync()

    def api_listeners(self) -> dict[socket.socket, str]:
        return {each.api_listener: key for key, each in self.by_id.items() if each.api_listener}

    def is_owing(self) -> bool:
        """An attempt is forgotten only once the provisioner has its outcome and its output."""
        return bool(self.by_id)

    def idle_since(self) -> float | None:
        """None while a step runs."""
        states = [attempt.state for attempt in self.by_id.values()]
        if any(state.is_working for state in states):
            return None
        return max([self._last_busy, *(state.changed_at for state in states)])

    def _recognise(self, desired: list[DesiredAttempt], wanted: set[str]) -> None:
        """A job that has started since the backup is asked for again, under another id."""
        others = {a.identity.job: a for a in self.by_id.values() if a.identity.id not in wanted}
        for item in (item for item in desired if item["id"] not in self.by_id):
            twin = others.pop(item["job"], None)
            if twin and twin.identity.epoch >= item["epoch"]:
                self._rename(twin, item["id"])
                with suppress(OSError):
                    twin.journal.rename(item["id"])

    def _rename(self, attempt: Attempt, new_id: str) -> None:
        self._new_ids[(attempt.journal.identity() or attempt.identity).id] = new_id
        self.by_id[new_id] = self.by_id.pop(attempt.identity.id)
        attempt.identity = attempt.identity._replace(id=new_id)

    def _admit(self, item: DesiredAttempt, shared_host: bool, restored: bool) -> Attempt:
        identity = Identity(item["id"], item["job"], item["epoch"])
        journal = Journal(self._node.state / "attempts" / os.urandom(8).hex())
        attempt = Attempt(self._node, self._runners, journal, identity)
        highest = self._past.highest_epoch(identity.job)
        try:
            journal.create(identity)
            if restored and highest and (ending := self._past.last_ending(identity)):
                attempt.state, attempt.size = ending
                journal.save(attempt.state)
                attempt.acknowledged = attempt.size
            elif item["cancel"]:
                attempt.conclude("cancelled", None)
            elif highest is not None and identity.epoch <= highest:
                reason = f"epoch {identity.epoch} is refused: this node has had epoch {highest}"
                attempt.conclude("lost", reason)
            elif item["spec"] is None:
                attempt.conclude("lost", "this node has no record of the attempt")
            else:
                attempt.start(item, item["spec"], shared_host)
        except OSError as error:
            outcome: Outcome = "cancelled" if item["cancel"] else "lost"  # No fault of the job's.
            attempt.conclude(outcome, f"the node could not start it: {error}")
        self._track(attempt)
        return attempt

    def _track(self, attempt: Attempt) -> None:
        self._past.note(attempt.identity)
        self.by_id[attempt.identity.id] = attempt
        attempt.watcher = asyncio.ensure_future(self._watch(attempt))

    async def _watch(self, attempt: Attempt) -> None:
        await attempt.watch(self._changed)
        attempt.watcher = None
        self._forget_if_done(attempt)
        self._changed()

    def _forget_if_done(self, attempt: Attempt) -> None:
        if not attempt.wanted and attempt.watcher is None:
            self._last_busy = max(self._last_busy, attempt.state.changed_at)
            del self.by_id[attempt.identity.id]
            job = attempt.identity.job
            if all(other.identity.job != job for other in self.by_id.values()):
                task_folder.discard(self._node.task_folder(job))
            if attempt.state.begun:
                with suppress(OSError):
                    self._past.keep_ending(attempt.identity, attempt.state, attempt.size)
            attempt.peers.remove()
            attempt.journal.remove()
            self._past.make_room(a.identity for a in self.by_id.values() if a.is_taken_on)
