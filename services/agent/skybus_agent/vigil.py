"""A runner's one way to wait. Meanwhile it keeps output, orders, notices and saves moving."""

from __future__ import annotations

import os
import socket
import time

from skybus_agent import containers, flushing, omens
from skybus_agent.agent_line import AgentLine
from skybus_agent.job_ports import JobPorts
from skybus_agent.journal import Journal
from skybus_agent.keeper import Keeper
from skybus_agent.output import Output
from skybus_agent.progress import Progress
from skybus_agent.saving import Saving
from skybus_agent.steps import Work
from skybus_shared.link.leftovers import Family
from skybus_shared.link.processes import Process
from skybus_shared.link.protocol import Notice

RETRY_SECONDS = 0.25


class Vigil:
    def __init__(self, work: Work, listener: socket.socket) -> None:
        self.work, spec = work, work.spec
        self.journal = Journal(work.journal_folder)
        self.family = Family(work.node.home, work.journal_folder.name)
        self.keeper = Keeper(self.family, "skybus-runner")
        self._line = AgentLine(listener)
        self.progress = Progress(self.journal, self.keeper, self._line.notify)
        hidden = [*spec["secrets"].values(), *spec["secret_files"].values()]
        self.output = Output(self.journal, hidden, self._line.notify)
        self.ports = JobPorts(work, self.progress, self.output)
        self.in_container = containers.is_wanted(work.node)
        self.saving: Saving | None = None
        self.allowed_steps = 0
        self.cancel_reason: str | None = None
        self.notice: Notice | None = None
        self.alarm = omens.Alarm()
        self._next_look = time.monotonic() + omens.LOOK_SECONDS
        self._seconds_left = spec["max_seconds"] or float("inf")

    @property
    def is_late(self) -> bool:
        return self._seconds_left <= 0

    @property
    def is_told_to_end(self) -> bool:
        return self.cancel_reason is not None or self.keeper.stopping

    @property
    def is_interrupted(self) -> bool:
        return self.is_told_to_end or self.is_late

    def script_processes(self) -> list[Process]:
        if self.in_container:
            return containers.visible_members(self.family.name)
        return self.keeper.members()

    def attend(self, *, is_script: bool) -> None:
        """Until the step ends or is interrupted. Only this time counts against its limit."""
        deadline, next_alarm = time.monotonic() + self._seconds_left, 0.0
        while self.keeper.returncode is None and not self.is_interrupted:
            if self.notice and is_script and time.monotonic() >= next_alarm:
                next_alarm = time.monotonic() + RETRY_SECONDS
                self.alarm.ring(self.script_processes(), self.keeper)
                flushing.hurry(self.work.node)
            self.pump(self._seconds_left)
            self._seconds_left = deadline - time.monotonic()
        if self.keeper.returncode is not None:  # It has ended by itself, however narrowly.
            self._seconds_left = max(self._seconds_left, 0.001)

    def pause(self, seconds: float) -> None:
        """The leader's end cuts it short."""
        deadline, before = time.monotonic() + seconds, self.keeper.returncode
        while (left := deadline - time.monotonic()) > 0 and self.keeper.returncode == before:
            self.pump(left)

    def pump(self, timeout: float | None = None) -> None:
        line, output, saving, berth = self._line, self.output, self.saving, self.ports.berth
        if saving:
            saving.tend()
        saver = saving.saver if saving else None
        peers = line.listener, line.agent, saver, berth.nameplate if berth else None
        watched = [peer.fileno() for peer in peers if peer]
        if not output.unstored:  # With no room, the job's writes block until there is.
            watched.append(output.reader)
        is_busy = output.unstored or saving or self.notice
        longest = RETRY_SECONDS if is_busy else omens.LOOK_SECONDS * 2
        ready = self.keeper.wait(watched, min(timeout or longest, longest))
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + omens.LOOK_SECONDS
            self.heed(None)
            self.ports.follow(self.script_processes)
        if berth and berth.nameplate.fileno() in ready:
            berth.show_nameplate()
        if saving and saver and saver.fileno() in ready:
            saving.hear()
        if output.reader in ready:
            output.collect()
        elif output.unstored:
            output.store()
        if line.agent and line.agent.fileno() in ready:
            self._take_orders()
        if line.listener.fileno() in ready:
            line.accept(self.ports.api)

    def heed(self, sent: Notice | None) -> None:
        """The node's own word goes first, as it says more."""
        if self.notice is None and self.work.spec["heeds_notices"]:
            self.notice = omens.notice(self.work.node) or sent
            if self.notice:
                self.output.note(omens.in_words(self.notice))
                self.progress.update(warned=True)
                if self.saving:
                    self.saving.order("notice", self.notice["seconds"])

    def close(self) -> bool:
        """Says whether no process is left behind."""
        self._line.close()
        os.close(self.output.writer)
        return self.keeper.linger(self.output.reader)

    def _take_orders(self) -> None:
        for order in self._line.read_orders():
            self.allowed_steps = max(self.allowed_steps, order.get("allowed_steps", 0))
            if self.cancel_reason is None:
                self.cancel_reason = order.get("cancel")
            if "notice" in order:
                self.heed(order["notice"])
