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

from skybus_agent import containers, forks, omens, steps
from skybus_agent.hints import HintFinder
from skybus_agent.journal import Identity, Journal, State, claim_epoch
from skybus_agent.keeper import Keeper
from skybus_agent.masking import Masker
from skybus_agent.node import Node, StepFailed
from skybus_shared.link.leftovers import Family
from skybus_shared.link.processes import Process
from skybus_shared.link.protocol import AttemptSpec, Outcome, Step

RETRY_SECONDS = 0.25
ENGINE_SECONDS = 30
_PIPE_BYTES = 2**20  # One read of this size empties a pipe.


class Runner:
    def __init__(
        self,
        node: Node,
        journal: Journal,
        spec: AttemptSpec,
        shared_host: bool,
        listener: socket.socket,
    ) -> None:
        self._node, self._journal, self._spec, self._shared_host = node, journal, spec, shared_host
        self._listener = listener.dup()  # To a number low enough for select.
        listener.close()
        self._keeper = Keeper(Family(node.home, journal.folder.name), "skybus-runner")
        self._agent: socket.socket | None = None
        self._orders = b""
        self._allowed_steps = 0
        self._cancel_reason: str | None = None
        self._state = State()
        self._started_at = time.time()
        self._output, self._output_writer = os.pipe()
        os.set_blocking(self._output, False)
        self._masker = Masker(spec["secrets"].values())
        self._hints = HintFinder()
        self._earlier_hint: str | None = None  # With no `set -e`, the next step is what fails.
        self._unstored = b""
        self._at_line_start = True
        self._family = journal.folder.name
        self._container_use = containers.use(node) if containers.is_wanted(node) else None
        self._notice: str | None = None
        self._next_look = 0.0
        self._memory_kills = 0

    def run(self, identity: Identity, allowed_steps: int) -> int:
        self._allowed_steps = allowed_steps
        self._save(self._state)
        claim_epoch(self._node.state, identity)
        outcome, exit_code, reason = self._take_steps()
        if self._container_use:
            self._container_use.close()
            if outcome == "cancelled":
                containers.stop_if_unused(self._node)
        if self._notice and outcome in ("failed", "lost"):
            reason = f"{reason}, after the warning that {self._notice}"
        self._collect(final=True)
        self._store(past_limit=True)
        if self._unstored:
            reason = "; ".join(filter(None, [reason, "the disk is full: the log is cut short"]))
        self._journal.close()
        if reason:
            hidden = self._masker.feed(reason.encode(errors="replace"), final=True)
            reason = hidden.decode(errors="replace")
        self._save(
            self._state._replace(waiting=False, outcome=outcome, exit_code=exit_code, reason=reason)
        )
        self._listener.close()
        self._hang_up()
        os.close(self._output_writer)
        self._keeper.linger(self._output)
        return 0

    def _take_steps(self) -> tuple[Outcome, int | None, str | None]:
        for index, step in enumerate(self._spec["steps"]):
            if index >= self._allowed_steps:
                self._save(State(step=index, waiting=True))
            while index >= self._allowed_steps and not self._interrupted:
                self._pump()
            if not self._interrupted:
                self._save(State(step=index))
                reason = self._take(step)
            if self._interrupted:
                self._end_in_container()
                self._keeper.end(self._keeper.members, self._spec["grace_seconds"], self._pause)
                if self._cancel_reason is None:
                    return "lost", None, "the node is shutting down: its runner was sent SIGTERM"
                return "cancelled", None, self._cancel_reason or None
            if step["kind"] == "run" and not self._container_use:
                self._keeper.end_stragglers(self._spec["grace_seconds"], self._pause)
            self._collect(final=True)
            if self._keeper.returncode:
                return "failed", self._keeper.exit_code, self._explain(reason)
            self._state = State(step=index + 1)
        return "succeeded", 0, None

    @property
    def _interrupted(self) -> bool:
        return self._cancel_reason is not None or self._keeper.stopping

    def _take(self, step: Step) -> str:
        """Returns when the step ends or is interrupted, with any cause of failure that it gave."""
        self._earlier_hint, self._hints = self._hints.hint, HintFinder()
        self._memory_kills = omens.out_of_memory_kills()
        # What is left running by the start of a container is the container, and not this job's.
        forks.adopt_orphans(adopt=step["kind"] != "image")
        with mmap.mmap(-1, 2048) as cause:

            def body() -> int:
                os.dup2(self._output_writer, 1)
                os.dup2(self._output_writer, 2)
                try:
                    steps.take(step, self._spec, self._node, self._shared_host, self._family)
                except (StepFailed, OSError, ValueError) as error:
                    hidden = Masker(self._spec["secrets"].values())
                    words = hidden.feed(str(error).encode(errors="replace"), final=True)
                    cause.write(words[: len(cause)])
                    return 1
                return 0

            self._keeper.start(body, keep=[self._output_writer])
            while self._keeper.returncode is None and not self._interrupted:
                self._pump()
                if step["kind"] in ("setup", "run"):
                    self._pass_notice_on()
            return cause.read().rstrip(b"\0").decode(errors="replace")

    def _pass_notice_on(self) -> None:
        if self._notice is None and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 1
            self._notice = omens.notice(self._node)
            if self._notice:
                self._note(self._notice)
                omens.warn(self._script_processes(), self._keeper.leader)

    def _script_processes(self) -> list[Process]:
        if self._container_use:
            return containers.visible_members(self._family)
        return self._keeper.members()

    def _end_in_container(self) -> None:
        """First, since the job's last output comes through processes out here."""
        grace = self._spec["grace_seconds"]
        ending = self._container_use and containers.begin_ending(self._node, self._family, grace)
        deadline = time.monotonic() + grace + ENGINE_SECONDS
        while ending and ending.poll() is None and time.monotonic() < deadline:
            self._pump(0.05)

    def _explain(self, cause: str) -> str:
        if cause:
            self._note(cause)
            return cause
        code = self._keeper.returncode or 0
        names = {number.value: number.name for number in signal.Signals}
        reason = f"killed by {names.get(-code, -code)}" if code < 0 else f"exit status {code}"
        if omens.out_of_memory_kills() > self._memory_kills and self._keeper.exit_code == 137:
            reason = f"out of memory: {reason}"
        if hint := self._hints.hint or self._earlier_hint:
            self._note(f"hint: {hint}")
            reason += f"; {hint}"
        return reason

    def _pause(self, seconds: float) -> None:
        """Keeps output moving meanwhile. The leader's end cuts it short."""
        deadline, before = time.monotonic() + seconds, self._keeper.returncode
        while (left := deadline - time.monotonic()) > 0 and self._keeper.returncode == before:
            self._pump(left)

    def _pump(self, timeout: float | None = None) -> None:
        watched = [peer.fileno() for peer in (self._listener, self._agent) if peer]
        if self._unstored:  # No room: the job's writes block until there is.
            timeout = min(timeout or RETRY_SECONDS, RETRY_SECONDS)
        else:
            watched.append(self._output)
        ready = self._keeper.wait(watched, timeout)
        if self._output in ready:
            self._collect()
        elif self._unstored:
            self._store()
        if self._agent and self._agent.fileno() in ready:
            self._read_orders(self._agent)
        if self._listener.fileno() in ready:
            self._hang_up()
            self._agent = self._listener.accept()[0]
            self._agent.setblocking(False)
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

    def _hang_up(self) -> None:
        if self._agent:
            self._agent.close()
        self._agent, self._orders = None, b""

    def _collect(self, *, final: bool = False) -> None:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self._output, _PIPE_BYTES)
        self._hints.feed(data)
        self._emit(self._masker.feed(data, final=final))

    def _note(self, words: str) -> None:
        self._emit((b"" if self._at_line_start else b"\n") + f"skybus: {words}\n".encode())

    def _emit(self, data: bytes) -> None:
        if data:
            self._at_line_start = data.endswith(b"\n")
            self._unstored += data
            self._store()

    def _store(self, *, past_limit: bool = False) -> None:
        with suppress(OSError):  # A full disk.
            while self._unstored and (
                count := self._journal.append(self._unstored, past_limit=past_limit)
            ):
                self._unstored = self._unstored[count:]
                self._notify()

    def _save(self, state: State) -> None:
        self._state = state._replace(changed_at=time.time(), started_at=self._started_at)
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
