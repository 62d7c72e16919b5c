"""The ports that a runner holds for its job: a replica's, and its endpoint for the API."""

from __future__ import annotations

import socket

from skybus_agent import api_access
from skybus_agent.keeper import Members
from skybus_agent.output import Output
from skybus_agent.progress import Ending, Progress
from skybus_agent.serving import Berth
from skybus_agent.steps import Work


class JobPorts:
    def __init__(self, work: Work, progress: Progress, output: Output) -> None:
        self.berth: Berth | None = None
        self.api: socket.socket | None = None
        self._work, self._progress, self._output = work, progress, output

    def open(self) -> Ending | None:
        """Puts them in the job's variables, or returns how the attempt ends."""
        return self._find_berth() or self._open_api()

    def follow(self, script_processes: Members) -> None:
        state = self._progress.state
        if self.berth and state.ran_at and self.berth.follow(script_processes):
            self._progress.update(ports=[*state.ports, self.berth.port])

    def close(self) -> None:
        if self.api:
            self.api.close()
        if self.berth:
            self.berth.close()
        self.api = self.berth = None

    def _find_berth(self) -> Ending | None:
        work, declared = self._work, self._work.spec["port"]
        if declared is None:
            return None
        try:
            berth = self.berth = Berth(declared, work.identity.job, shared_host=work.shared_host)
        except OSError as error:
            return Ending("failed", None, f"no port could be had for it: {error}")
        for prefix in "SKYBUS", "SKYPILOT":
            work.spec["env"][f"{prefix}_SERVE_PORT"] = str(berth.port)
        if berth.is_displaced:
            self._output.note(f"port {declared} is taken, so SKYBUS_SERVE_PORT is {berth.port}")
        self._progress.update(ports=[berth.port], proof_port=berth.proof_port)
        return None

    def _open_api(self) -> Ending | None:
        spec = self._work.spec
        if spec["api_access"]:
            try:
                self.api = api_access.listen()
            except OSError as error:
                return Ending("failed", None, f"no port could be had for its endpoint: {error}")
            spec["env"]["SKYBUS_ENDPOINT"] = f"http://127.0.0.1:{self.api.getsockname()[1]}"
        return None
