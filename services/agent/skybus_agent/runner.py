"""The process that takes one attempt through its steps, with or without an agent.

The agent connects to the runner's socket and sends it orders, one JSON line each. The runner sends
a byte whenever the journal has news, and hangs up once the outcome is in it.
"""

from __future__ import annotations

import json
import mmap
import os
import signal
import socket
import time
from contextlib import suppress
from typing import Any, NamedTuple

from skybus_agent import (
    api_access,
    artifacts,
    containers,
    flushing,
    forks,
    job_containers,
    mounting,
    omens,
    saving,
    secret_files,
    steps,
    task_folder,
)
from skybus_agent.direct_route import Route
from skybus_agent.journal import Journal, State
from skybus_agent.keeper import Keeper
from skybus_agent.node import StepFailed
from skybus_agent.output import Output
from skybus_agent.past import claim_epoch
from skybus_agent.saver import Finish, Task
from skybus_agent.saving import Saving
from skybus_agent.serving import Berth
from skybus_agent.steps import Work
from skybus_shared.link.leftovers import Family, write_json
from skybus_shared.link.processes import Process
from skybus_shared.link.protocol import AttemptSpec, Keeping, Notice, Outcome, Step

RETRY_SECONDS = 0.25
ENGINE_SECONDS = 30
_SCRIPTS = ("setup", "run")


class Ending(NamedTuple):
    outcome: Outcome
    exit_code: int | None = None
    reason: str | None = None


class Runner:
    def __init__(self, work: Work, listener: socket.socket) -> None:
        self._work, self._node, self._spec, self._listener = work, work.node, work.spec, listener
        journal = self._journal = Journal(work.journal_folder)
        Route.attempt = work.journal_folder.name
        self._family = Family(self._node.home, journal.folder.name)
        self._keeper = Keeper(self._family, "skybus-runner")
        self._agent: socket.socket | None = None
        self._orders = b""
        self._allowed_steps = 0
        self._cancel_reason: str | None = None
        self._state = State(started_at=time.time(), begun=False)
        hidden = [*self._spec["secrets"].values(), *self._spec["secret_files"].values()]
        self._output = Output(journal, hidden, self._notify)
        self._in_container = containers.is_wanted(self._node)
        self._container_use = containers.use(self._node) if self._in_container else None
        self._notice: Notice | None = None
        self._alarm = omens.Alarm()
        self._next_look = time.monotonic() + omens.LOOK_SECONDS
        self._memory_kills = 0
        self._seconds_left = self._spec["max_seconds"] or float("inf")
        self._saving: Saving | None = None
        self._berth: Berth | None = None
        self._api: socket.socket | None = None
        self._has_run_script = self._has_flushed = False

    def run(self, allowed_steps: int) -> bool:
        """Says whether it has left no process behind."""
        self._allowed_steps = allowed_steps
        self._update()
        claim_epoch(self._node.state, self._work.identity)
        ending = self._find_port() or self._open_api() or self._take_steps()
        self._remove_secret_files()  # Before the last save, which must not take them.
        if self._api:
            self._api.close()
            self._api = None
        if self._berth:
            self._berth.close()
            self._berth = None
        self._heed(None)
        if self._notice and ending.outcome in ("failed", "lost"):
            reason = f"{ending.reason}, after the warning that {_in_words(self._notice)}"
            ending = ending._replace(reason=reason)
        if self._saving and (self._state.saving or self._saving.has_work()):
            finish = self._finish_of(self._saving, ending)
            self._set_down(self._saving.task.keeping, ending, finish)
            ending = self._save_last(self._saving, ending, finish)
        return self._conclude(ending)

    def resume(self, ending: Ending, finish: Finish) -> None:
        """Makes the last save of an attempt whose first runner is gone."""
        assert self._spec["keeping"]
        self._state = self._journal.state() or self._state
        self._journal.reopen()
        self._saving = self._saving_of(self._spec["keeping"])
        self._conclude(self._save_last(self._saving, ending, finish))

    def _conclude(self, ending: Ending) -> bool:
        outcome, exit_code, reason = ending
        if self._container_use:
            self._container_use.close()
            if outcome == "cancelled":
                containers.stop_if_unused(self._node)
        self._output.collect(final=True)
        self._output.store(past_limit=True)
        if self._output.unstored:
            reason = "; ".join(filter(None, [reason, "the disk is full: the log is cut short"]))
            self._state = self._state._replace(is_log_cut=True)
        self._journal.close()
        reason = reason and self._output.hide(reason)
        self._update(
            waiting=False, saving=False, outcome=outcome, exit_code=exit_code, reason=reason
        )
        self._listener.close()
        self._hang_up()
        os.close(self._output.writer)
        return self._keeper.linger(self._output.reader)

    def _find_port(self) -> Ending | None:
        declared, work = self._spec["port"], self._work
        if declared is None:
            return None
        try:
            berth = self._berth = Berth(declared, work.identity.job, shared_host=work.shared_host)
        except OSError as error:
            return Ending("failed", None, f"no port could be had for it: {error}")
        for prefix in "SKYBUS", "SKYPILOT":
            self._spec["env"][f"{prefix}_SERVE_PORT"] = str(berth.port)
        if berth.is_displaced:
            self._output.note(f"port {declared} is taken, so SKYBUS_SERVE_PORT is {berth.port}")
        self._update(ports=[berth.port], proof_port=berth.proof_port)
        return None

    def _open_api(self) -> Ending | None:
        if self._spec["api_access"]:
            try:
                self._api = api_access.listen()
            except OSError as error:
                return Ending("failed", None, f"no port could be had for its endpoint: {error}")
            self._spec["env"]["SKYBUS_ENDPOINT"] = f"http://127.0.0.1:{self._api.getsockname()[1]}"
        return None

    def _remove_secret_files(self) -> None:
        if self._spec["secret_files"]:
            copies = secret_files.release(self._node, self._family.name)
            secret_files.wipe_copies(self._node, copies)

    def _take_steps(self) -> Ending:
        steps, keeping = self._spec["steps"], self._spec["keeping"]
        for index, step in enumerate(steps):
            # A task's own mounts come first, as they may replace one that no longer works.
            if step["kind"] != "mount" and (ending := self._mount_again()):
                return ending
            if keeping and step["kind"] in _SCRIPTS and not self._saving:
                if ending := self._restore(keeping):
                    return ending
                self._saving = self._saving_of(keeping)
            if index >= self._allowed_steps:
                self._begin("wait", waiting=True)
            while index >= self._allowed_steps and not self._interrupted:
                self._pump()
            if ending := self._complete(step, is_last=index == len(steps) - 1):
                return ending
            self._state = self._state._replace(step=index + 1)
        is_shown_last = bool(steps) and steps[-1]["kind"] == "image"  # For those who log in.
        return (self._mount_again() if is_shown_last else None) or Ending("succeeded", 0)

    def _mount_again(self) -> Ending | None:
        return self._take_unlisted({"kind": "mount"}) if mounting.is_due(self._node) else None

    def _restore(self, keeping: Keeping) -> Ending | None:
        try:
            task_folder.create(self._work.task_folder)
        except OSError as error:
            self._state = self._state._replace(restoring=True)
            return Ending("failed", None, f"its checkpoint folder could not be made: {error}")
        if keeping["checkpoint"] or keeping["inputs"]:
            return self._take_unlisted({"kind": "restore"})
        return None

    def _take_unlisted(self, step: Step) -> Ending | None:
        self._state = self._state._replace(restoring=True)
        if ending := self._complete(step, is_last=False):
            return ending
        self._state = self._state._replace(restoring=False)
        return None

    def _complete(self, step: Step, *, is_last: bool) -> Ending | None:
        """Returns how the attempt ends, unless this step succeeds."""
        if self._interrupted:
            return self._end_early()
        ran_at = time.time() if step["kind"] == "run" else None
        kind = "files" if step["kind"] in ("git", "copy") else step["kind"]
        self._begin(kind, begun=True, waiting=False, ran_at=ran_at)
        cause = self._take(step)
        if self._interrupted:
            return self._end_early()
        is_over, unstored = is_last or self._keeper.returncode, None
        if self._saving and is_over:
            self._saving.hold()
        # Before the exit code is reported, which would stand if the node were lost now.
        if is_over and step["kind"] != "mount" and flushing.writable(self._node):
            self._end_stragglers(step)
            unstored = self._flush()
        if self._saving and is_over and (self._saving.has_work() or self._artifacts()):
            exit_code = self._keeper.exit_code or (1 if unstored else 0)
            self._begin("save", saving=True, exit_code=exit_code)
        self._end_stragglers(step)
        self._output.collect(final=True)
        if self._keeper.returncode:
            return Ending("failed", self._keeper.exit_code, self._explain(cause))
        if unstored and self._is_told_to_end:
            return self._end_early()
        return Ending("failed", 1, unstored) if unstored else None

    def _end_stragglers(self, step: Step) -> None:
        if step["kind"] == "run" and not self._in_container:
            self._keeper.end_stragglers(self._spec["grace_seconds"], self._pause)

    def _flush(self) -> str | None:
        """Returns why some of what it wrote to its mounts is not in their buckets."""
        mounts = flushing.writable(self._node)
        since = 0 if self._spec["flushes_all"] else self._state.started_at or 0
        if self._has_flushed or not mounts or not self._has_run_script:
            return None
        self._has_flushed = True
        self._output.collect(final=True)
        flush = flushing.Flush(self._node, mounts, since=since, note=self._output.note)
        try:
            while not flush.is_done(is_in_a_hurry=self._is_told_to_end):
                self._pump(flushing.LOOK_SECONDS)
        except StepFailed as error:
            self._output.note(str(error))
            return str(error)
        return None

    def _end_early(self) -> Ending:
        is_late = self._is_late and self._cancel_reason is None
        if is_late:
            self._state = self._state._replace(timed_out=True)
            self._output.note("the job has reached its max_duration")
        if self._saving:
            self._saving.hold()
        self._end_in_container()
        grace_ends = time.monotonic() + self._spec["grace_seconds"]
        self._keeper.end(self._keeper.members, self._spec["grace_seconds"], self._pause)
        if trouble := job_containers.stop(self._node, self._journal.folder, grace_ends):
            self._output.note(f"the containers that it started may still run: {trouble}")
        self._flush()
        if is_late:
            return Ending("failed", None, "it reached its max_duration")
        if self._cancel_reason is None:
            return Ending("lost", None, "the node is shutting down: its runner was sent SIGTERM")
        return Ending("cancelled", None, self._cancel_reason or None)

    @property
    def _is_late(self) -> bool:
        return self._seconds_left <= 0

    @property
    def _is_told_to_end(self) -> bool:
        return self._cancel_reason is not None or self._keeper.stopping

    @property
    def _interrupted(self) -> bool:
        return self._is_told_to_end or self._is_late

    def _take(self, step: Step) -> str:
        """Returns when the step ends or is interrupted, with any cause of failure that it gave."""
        self._output.begin_step()
        self._memory_kills = omens.out_of_memory_kills()
        self._has_run_script |= step["kind"] in _SCRIPTS
        # What these leave running is the node's, and not this job's.
        forks.adopt_orphans(adopt=step["kind"] not in ("image", "mount"))
        if steps.is_plain_script(step, self._work) and self._spawn(step):
            self._attend(is_script=True)
            return ""
        with mmap.mmap(-1, 2048) as cause:

            def body() -> int:
                os.dup2(self._output.writer, 1)
                os.dup2(self._output.writer, 2)
                try:
                    steps.take(step, self._work)
                except (StepFailed, OSError, ValueError) as error:
                    cause.write(self._output.hide(str(error)).encode()[: len(cause)])
                    return 1
                return 0

            self._keeper.start(body, keep=[self._output.writer])
            self._attend(is_script=step["kind"] in _SCRIPTS)
            return cause.read().rstrip(b"\0").decode(errors="replace")

    def _spawn(self, step: Step) -> bool:
        """If this fails, a fork meets the same trouble and tells of it."""
        with suppress(StepFailed, OSError, ValueError):
            self._keeper.spawn(lambda: steps.spawn(step, self._work, self._output.writer))
            return True
        return False

    def _attend(self, *, is_script: bool) -> None:
        deadline, next_alarm = time.monotonic() + self._seconds_left, 0.0
        while self._keeper.returncode is None and not self._interrupted:
            if self._notice and is_script and time.monotonic() >= next_alarm:
                next_alarm = time.monotonic() + RETRY_SECONDS
                self._alarm.ring(self._script_processes(), self._keeper)
                flushing.hurry(self._node)
            self._pump(self._seconds_left)
            self._seconds_left = deadline - time.monotonic()
        if self._keeper.returncode is not None:  # It has ended by itself, however narrowly.
            self._seconds_left = max(self._seconds_left, 0.001)

    def _heed(self, sent: Notice | None) -> None:
        """The node's own word goes first, as it says more."""
        if self._notice is None and self._spec["heeds_notices"]:
            self._notice = omens.notice(self._node) or sent
            if self._notice:
                self._output.note(_in_words(self._notice))
                self._update(warned=True)
                if self._saving:
                    self._saving.order("notice", self._notice["seconds"])

    def _script_processes(self) -> list[Process]:
        if self._in_container:
            return containers.visible_members(self._family.name)
        return self._keeper.members()

    def _end_in_container(self) -> None:
        """First, since the job's last output comes through processes out here."""
        if not self._in_container:
            return
        grace = self._spec["grace_seconds"]
        if self._saving and self._script_processes():  # This way we learn what they were writing.
            self._keeper.end(self._script_processes, grace, self._pause)
            grace = 0
        elif self._saving and self._keeper.returncode is None:
            self._saving.is_unseen = True
        ending = containers.begin_ending(self._node, self._family.name, grace)
        deadline = time.monotonic() + grace + ENGINE_SECONDS
        while ending and ending.poll() is None and time.monotonic() < deadline:
            self._pump(0.05)

    def _saving_of(self, keeping: Keeping) -> Saving:
        work, family = self._work, self._family
        marks = [family.mark, *containers.marks_of(family.name)]
        folder = work.task_folder / "checkpoint"
        task = Task(work.node, work.identity.id, folder, work.journal_folder, keeping, marks)

        def saved(moment: float) -> None:
            self._update(saves=self._state.saves + 1, saved_at=moment)

        made = Saving(task, self._keeper, self._output.note, saved)
        self._keeper.before_signal = made.before_signal
        if self._notice:
            made.order("notice", self._notice["seconds"])
        return made

    def _artifacts(self) -> list[str]:
        keeping = self._spec["keeping"]
        if not (keeping and keeping["artifacts"] and self._state.ran_at):
            return []
        variables = self._work.variables(self._spec["steps"][-1], secret=False)
        return [artifacts.filled(path, self._node, variables) for path in keeping["artifacts"]]

    def _finish_of(self, saves: Saving, ending: Ending) -> Finish:
        sent = {*saves.sent, *([signal.SIGUSR1] if self._alarm.has_rung else [])}
        died = saving.died_of_signal(self._keeper.exit_code, sent)
        is_starved = omens.out_of_memory_kills() > self._memory_kills
        # One that gives up on a notice will run again, and its time is for the checkpoint.
        is_cut_off = ending.exit_code is None or bool(ending.exit_code and self._notice)
        return Finish(
            died=died or is_starved or saves.is_unseen or self._keeper.stopping,
            signalled=saves.has_signalled,
            cuts=saves.cuts,
            artifacts=[] if is_cut_off else self._artifacts(),
        )

    def _set_down(self, keeping: Keeping, ending: Ending, finish: Finish) -> None:
        """All that `resume` needs, and no secret."""
        spec: AttemptSpec = {**self._spec, "steps": [], "env": {}, "secrets": {}}
        spec["secret_files"] = {}
        spec["keeping"] = {**keeping, "inputs": {}}
        hidden = ending._replace(reason=ending.reason and self._output.hide(ending.reason))
        with suppress(OSError):
            write_json(self._journal.last_save_path, [spec, hidden, finish])

    def _save_last(self, saves: Saving, ending: Ending, finish: Finish) -> Ending:
        self._begin("save", waiting=False, saving=True, exit_code=ending.exit_code)
        saves.finish(finish)
        told_at = None
        while not saves.is_done:
            self._pump()
            if self._is_told_to_end:
                told_at = told_at or time.monotonic()
                saves.give_up_if_late(told_at)
        if not (finish["artifacts"] and saves.failure):
            return ending
        reason = f"its artifacts could not be stored: {saves.failure}"
        self._output.note(reason)
        return Ending("failed", None, reason) if ending.outcome == "succeeded" else ending

    def _explain(self, cause: str) -> str:
        if cause:
            self._output.note(cause)
            return cause
        code = self._keeper.returncode or 0
        names = {number.value: number.name for number in signal.Signals}
        reason = f"killed by {names.get(-code, -code)}" if code < 0 else f"exit status {code}"
        if omens.out_of_memory_kills() > self._memory_kills and self._keeper.exit_code == 137:
            reason = f"out of memory: {reason}"
        if hint := self._output.hint:
            self._output.note(f"hint: {hint}")
            reason += f"; {hint}"
        return reason

    def _pause(self, seconds: float) -> None:
        """Keeps output moving meanwhile. The leader's end cuts it short."""
        deadline, before = time.monotonic() + seconds, self._keeper.returncode
        while (left := deadline - time.monotonic()) > 0 and self._keeper.returncode == before:
            self._pump(left)

    def _pump(self, timeout: float | None = None) -> None:
        if self._saving:
            self._saving.tend()
        saver = self._saving.saver if self._saving else None
        nameplate = self._berth.nameplate if self._berth else None
        peers = self._listener, self._agent, saver, nameplate
        watched = [peer.fileno() for peer in peers if peer]
        if not self._output.unstored:  # With no room, the job's writes block until there is.
            watched.append(self._output.reader)
        is_busy = self._output.unstored or self._saving or self._notice
        longest = RETRY_SECONDS if is_busy else omens.LOOK_SECONDS * 2
        ready = self._keeper.wait(watched, min(timeout or longest, longest))
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + omens.LOOK_SECONDS
            self._heed(None)
            if self._berth and self._state.ran_at and self._berth.follow(self._script_processes):
                self._update(ports=[*self._state.ports, self._berth.port])
        if self._berth and self._berth.nameplate.fileno() in ready:
            self._berth.show_nameplate()
        if self._saving and saver and saver.fileno() in ready:
            self._saving.hear()
        if self._output.reader in ready:
            self._output.collect()
        elif self._output.unstored:
            self._output.store()
        if self._agent and self._agent.fileno() in ready:
            self._read_orders(self._agent)
        if self._listener.fileno() in ready:
            self._hang_up()
            self._agent = self._listener.accept()[0]
            self._agent.setblocking(False)
            if self._api:
                api_access.hand_over(self._api, self._agent)
            self._notify()

    def _read_orders(self, agent: socket.socket) -> None:
        data = b""
        with suppress(ConnectionError):
            data = agent.recv(2**16)
        if not data:
            self._hang_up()
        *lines, self._orders = (self._orders + data).split(b"\n")
        for order in map(json.loads, lines):
            self._allowed_steps = max(self._allowed_steps, order.get("allowed_steps", 0))
            if self._cancel_reason is None:
                self._cancel_reason = order.get("cancel")
            if "notice" in order:
                self._heed(order["notice"])

    def _hang_up(self) -> None:
        if self._agent:
            self._agent.close()
        self._agent, self._orders = None, b""

    def _begin(self, what: str, **changes: Any) -> None:
        marks = self._state.marks
        if not marks or marks[-1][0] != what:
            marks = [*marks, (what, time.time())]
        self._update(marks=marks, **changes)

    def _update(self, **changes: Any) -> None:
        self._state = self._state._replace(changed_at=time.time(), **changes)
        try:
            self._journal.save(self._state)
        except FileNotFoundError:
            self._keeper.vanish_if_off_record()
            raise
        self._notify()

    def _notify(self) -> None:
        if self._agent:
            with suppress(OSError):  # It has news waiting already, or is gone.
                self._agent.send(b".")


def _in_words(notice: Notice) -> str:
    return f"{notice['why']} in {notice['seconds']:.0f} s"
