"""Where things are on a node."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from skybus_shared.link.relay import STATE_FOLDER


class StepFailed(Exception):
    """Its message is the reason that the user sees."""


class Node(NamedTuple):
    home: Path
    environment: dict[bytes, bytes]  # What the agent was started with, and jobs inherit.

    @property
    def state(self) -> Path:
        return self.home / STATE_FOLDER

    @property
    def workdir(self) -> Path:
        return self.home / "sky_workdir"

    def task_folder(self, job: str) -> Path:
        return self.home / ".skybus-jobs" / job

    @property
    def venv(self) -> Path:
        return self.home / "sky-user-env"
