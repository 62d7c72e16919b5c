"""Asks a policy class. It runs in other processes, since a thread that hangs cannot be ended."""

import asyncio
import json
import math
import os
import signal
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from skybus_gateway.policy.errors import MAX_REPLY_BYTES, PolicyFailed, refusal
from skybus_shared.runtime.policy_config import AdminPolicy

MOST_WORKERS = 4
IDLE_SECONDS = 300


class _Idle(NamedTuple):
    process: Process
    policy: AdminPolicy
    since: float


class Workers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places = asyncio.Semaphore(MOST_WORKERS)
        self._idle: list[_Idle] = []
        self._ended: list[Process] = []

    async def ask(self, policy: AdminPolicy, question: bytes) -> Any:
        async with self._places:
            while (answer := await self._ask_one(policy, question)) == {"stale": True}:
                pass
        if "refused" in answer:
            raise refusal(answer["refused"])
        if "failed" in answer:
            raise PolicyFailed(answer["failed"], answer.get("details", ""))
        return answer["request"]

    async def end_idle(self, seconds: float = IDLE_SECONDS) -> None:
        """Returns once these are gone, and all that were ended before."""
        while self._idle and self._idle[0].since <= time.monotonic() - seconds:
            self._end(self._idle.pop(0).process)
        while self._ended:
            await self._ended.pop().wait()

    async def _ask_one(self, policy: AdminPolicy, question: bytes) -> dict[str, Any]:
        process, is_fit = await self._take(policy), False
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(question + b"\n")
            if not (line := await process.stdout.readline()):
                raise PolicyFailed("its process ended without an answer")
            answer: dict[str, Any] = await asyncio.to_thread(json.loads, line)
            is_fit = "stale" not in answer
            return answer
        except (ValueError, RecursionError):
            raise PolicyFailed(f"its answer is over {MAX_REPLY_BYTES >> 20} MiB") from None
        finally:
            if is_fit:
                self._idle.append(_Idle(process, policy, time.monotonic()))
            else:
                self._end(process)

    async def _take(self, policy: AdminPolicy) -> Process:
        while self._idle:
            idle = self._idle.pop()
            if idle.policy == policy and idle.process.returncode is None:
                return idle.process
            self._end(idle.process)
        # -B, since Python would take an edit within one second of the last for no edit.
        command = sys.executable, "-P", "-B", "-m", "skybus_gateway.policy.worker"
        arguments = policy.class_path, self._folder, math.ceil(policy.timeout_seconds) + 5
        try:
            return await asyncio.create_subprocess_exec(
                *command,
                *map(str, arguments),
                stdin=PIPE,
                stdout=PIPE,
                limit=MAX_REPLY_BYTES,
                start_new_session=True,
            )
        except OSError as error:
            raise PolicyFailed("its process cannot be started", str(error)) from None

    def _end(self, process: Process) -> None:
        """With whatever it has started."""
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.stdin:
            process.stdin.close()
        self._ended.append(process)
