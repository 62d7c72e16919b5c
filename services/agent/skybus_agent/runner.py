"""The process that takes one attempt through its steps, with or without an agent."""

from __future__ import annotations

import mmap
import os
import signal
import socket
import time
from contextlib import suppress

from skybus_agent import (
    containers,
    flushing,
    forks,
    job_containers,
    last_save,
    mounting,
    omens,
    secret_files,
    steps,
    task_folder,
)
from skybus_agent.direct_route import Route
from skybus_agent.node import StepFailed
from skybus_agent.past import claim_epoch
from skybus_agent.progress import Ending
from skybus_agent.saver import Finish, Task
from skybus_agent.saving import Saving
from skybus_agent.steps import Work
from skybus_agent.vigil import Vigil
from skybus_shared.link.protocol import Keeping, Step

ENGINE_SECONDS = 30
_SCRIPTS = ("setup", "run")


class Runner:
    def __init__(self, work: Work, listener: socket.socket) -> None:
        self._work, self._node, self._spec = work, work.node, work.spec
        Route.attempt = work.journal_folder.name
        vigil = self._vigil = Vigil(work, listener)
        self._keeper, self._output, self._progress = vigil.keeper, vigil.output, vigil.progress
        self._container_use = containers.use(self._node) if vigil.in_container else None
        self._memory_kills = 0
        self._has_run_script = self._has_flushed = False

    def run(self, allowed_steps: int) -> bool:
        """Says whether it has left no process behind."""
        vigil = self._vigil
        vigil.allowed_steps = allowed_steps
        self._progress.update()
        claim_epoch(self._node.state, self._work.identity)
        ending = vigil.ports.open() or self._take_steps()
        self._remove_secret_files()  # Before the last save, which must not take them.
        vigil.ports.close()
        vigil.heed(None)
        if vigil.notice and ending.outcome in ("failed", "lost"):
            reason = f"{ending.reason}, after the warning that {omens.in_words(vigil.notice)}"
            ending = ending._replace(reason=reason)
        if (saves := vigil.saving) and (self._progress.state.saving or saves.has_work()):
            finish = last_save.finish_of(vigil, saves, ending, is_starved=self._is_starved())
            last_save.set_down(vigil, saves.task.keeping, ending, finish)
            ending = last_save.make(vigil, saves, ending, finish)
        return self._conclude(ending)

    def resume(self, ending: Ending, finish: Finish) -> None:
        """Makes the last save of an attempt whose first runner is gone."""
        assert self._spec["keeping"]
        vigil = self._vigil
        self._progress.state = vigil.journal.state() or self._progress.state
        vigil.journal.reopen()
        vigil.saving = self._saving_of(self._spec["keeping"])
        self._conclude(last_save.make(vigil, vigil.saving, ending, finish))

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
            self._progress.stage(is_log_cut=True)
        self._vigil.journal.close()
        reason = reason and self._output.hide(reason)
        self._progress.update(
            waiting=False, saving=False, outcome=outcome, exit_code=exit_code, reason=reason
        )
        return self._vigil.close()

    def _remove_secret_files(self) -> None:
        if self._spec["secret_files"]:
            copies = secret_files.release(self._node, self._vigil.family.name)
            secret_files.wipe_copies(self._node, copies)

    def _take_steps(self) -> Ending:
        vigil = self._vigil
        steps, keeping = self._spec["steps"], self._spec["keeping"]
        for index, step in enumerate(steps):
            # A task's own mounts come first, as they may replace one that no longer works.
            if step["kind"] != "mount" and (ending := self._mount_again()):
                return ending
            if keeping and step["kind"] in _SCRIPTS and not vigil.saving:
                if ending := self._restore(keeping):
                    return ending
                vigil.saving = self._saving_of(keeping)
            if index >= vigil.allowed_steps:
                self._progress.begin("wait", waiting=True)
            while index >= vigil.allowed_steps and not vigil.is_interrupted:
                vigil.pump()
            if ending := self._complete(step, is_last=index == len(steps) - 1):
                return ending
            self._progress.stage(step=index + 1)
        is_shown_last = bool(steps) and steps[-1]["kind"] == "image"  # For those who log in.
        return (self._mount_again() if is_shown_last else None) or Ending("succeeded", 0)

    def _mount_again(self) -> Ending | None:
        return self._take_unlisted({"kind": "mount"}) if mounting.is_due(self._node) else None

    def _restore(self, keeping: Keeping) -> Ending | None:
        try:
            task_folder.create(self._work.task_folder)
        except OSError as error:
            self._progress.stage(restoring=True)
            return Ending("failed", None, f"its checkpoint folder could not be made: {error}")
        if keeping["checkpoint"] or keeping["inputs"]:
            return self._take_unlisted({"kind": "restore"})
        return None

    def _take_unlisted(self, step: Step) -> Ending | None:
        self._progress.stage(restoring=True)
        if ending := self._complete(step, is_last=False):
            return ending
        self._progress.stage(restoring=False)
        return None

    def _complete(self, step: Step, *, is_last: bool) -> Ending | None:
        """Returns how the attempt ends, unless this step succeeds."""
        vigil, saves = self._vigil, self._vigil.saving
        if vigil.is_interrupted:
            return self._end_early()
        ran_at = time.time() if step["kind"] == "run" else None
        kind = "files" if step["kind"] in ("git", "copy") else step["kind"]
        self._progress.begin(kind, begun=True, waiting=False, ran_at=ran_at)
        cause = self._take(step)
        if vigil.is_interrupted:
            return self._end_early()
        is_over, unstored = is_last or self._keeper.returncode, None
        if saves and is_over:
            saves.hold()
        # Before the exit code is reported, which would stand if the node were lost now.
        if is_over and step["kind"] != "mount" and flushing.writable(self._node):
            self._end_stragglers(step)
            unstored = self._flush()
        if saves and is_over and (saves.has_work() or last_save.artifact_paths(vigil)):
            exit_code = self._keeper.exit_code or (1 if unstored else 0)
            self._progress.begin("save", saving=True, exit_code=exit_code)
        self._end_stragglers(step)
        self._output.collect(final=True)
        if self._keeper.returncode:
            return Ending("failed", self._keeper.exit_code, self._explain(cause))
        if unstored and vigil.is_told_to_end:
            return self._end_early()
        return Ending("failed", 1, unstored) if unstored else None

    def _end_stragglers(self, step: Step) -> None:
        if step["kind"] == "run" and not self._vigil.in_container:
            self._keeper.end_stragglers(self._spec["grace_seconds"], self._vigil.pause)

    def _flush(self) -> str | None:
        """Returns why some of what it wrote to its mounts is not in their buckets."""
        mounts = flushing.writable(self._node)
        since = 0 if self._spec["flushes_all"] else self._progress.state.started_at or 0
        if self._has_flushed or not mounts or not self._has_run_script:
            return None
        self._has_flushed = True
        self._output.collect(final=True)
        flush = flushing.Flush(self._node, mounts, since=since, note=self._output.note)
        try:
            while not flush.is_done(is_in_a_hurry=self._vigil.is_told_to_end):
                self._vigil.pump(flushing.LOOK_SECONDS)
        except StepFailed as error:
            self._output.note(str(error))
            return str(error)
        return None

    def _end_early(self) -> Ending:
        vigil = self._vigil
        is_late = vigil.is_late and vigil.cancel_reason is None
        if is_late:
            self._progress.stage(timed_out=True)
            self._output.note("the job has reached its max_duration")
        if vigil.saving:
            vigil.saving.hold()
        self._end_in_container()
        grace_ends = time.monotonic() + self._spec["grace_seconds"]
        self._keeper.end(self._keeper.members, self._spec["grace_seconds"], vigil.pause)
        if trouble := job_containers.stop(self._node, vigil.journal.folder, grace_ends):
            self._output.note(f"the containers that it started may still run: {trouble}")
        self._flush()
        if is_late:
            return Ending("failed", None, "it reached its max_duration")
        if vigil.cancel_reason is None:
            return Ending("lost", None, "the node is shutting down: its runner was sent SIGTERM")
        return Ending("cancelled", None, vigil.cancel_reason or None)

    def _take(self, step: Step) -> str:
        """Returns when the step ends or is interrupted, with any cause of failure that it gave."""
        self._output.begin_step()
        self._memory_kills = omens.out_of_memory_kills()
        self._has_run_script |= step["kind"] in _SCRIPTS
        # What these leave running is the node's, and not this job's.
        forks.adopt_orphans(adopt=step["kind"] not in ("image", "mount"))
        if steps.is_plain_script(step, self._work) and self._spawn(step):
            self._vigil.attend(is_script=True)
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
            self._vigil.attend(is_script=step["kind"] in _SCRIPTS)
            return cause.read().rstrip(b"\0").decode(errors="replace")

    def _spawn(self, step: Step) -> bool:
        """If this fails, a fork meets the same trouble and tells of it."""
        with suppress(StepFailed, OSError, ValueError):
            self._keeper.spawn(lambda: steps.spawn(step, self._work, self._output.writer))
            return True
        return False

    def _end_in_container(self) -> None:
        """First, since the job's last output comes through processes out here."""
        vigil = self._vigil
        if not vigil.in_container:
            return
        grace = self._spec["grace_seconds"]
        if vigil.saving and vigil.script_processes():  # This way we learn what they were writing.
            self._keeper.end(vigil.script_processes, grace, vigil.pause)
            grace = 0
        elif vigil.saving and self._keeper.returncode is None:
            vigil.saving.is_unseen = True
        ending = containers.begin_ending(self._node, vigil.family.name, grace)
        deadline = time.monotonic() + grace + ENGINE_SECONDS
        while ending and ending.poll() is None and time.monotonic() < deadline:
            vigil.pump(0.05)

    def _saving_of(self, keeping: Keeping) -> Saving:
        work, family = self._work, self._vigil.family
        marks = [family.mark, *containers.marks_of(family.name)]
        folder = work.task_folder / "checkpoint"
        task = Task(work.node, work.identity.id, folder, work.journal_folder, keeping, marks)

        def saved(moment: float) -> None:
            self._progress.update(saves=self._progress.state.saves + 1, saved_at=moment)

        made = Saving(task, self._keeper, self._output.note, saved)
        self._keeper.before_signal = made.before_signal
        if self._vigil.notice:
            made.order("notice", self._vigil.notice["seconds"])
        return made

    def _is_starved(self) -> bool:
        return omens.out_of_memory_kills() > self._memory_kills

    def _explain(self, cause: str) -> str:
        if cause:
            self._output.note(cause)
            return cause
        code = self._keeper.returncode or 0
        names = {number.value: number.name for number in signal.Signals}
        reason = f"killed by {names.get(-code, -code)}" if code < 0 else f"exit status {code}"
        if self._is_starved() and self._keeper.exit_code == 137:
            reason = f"out of memory: {reason}"
        if hint := self._output.hint:
            self._output.note(f"hint: {hint}")
            reason += f"; {hint}"
        return reason
