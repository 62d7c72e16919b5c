"""What an admin policy is written against. Its public name is `skybus.policy`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

__all__ = ["Policy", "Refuse", "Request"]


@dataclass(kw_only=True, slots=True)
class Request:
    """A policy may change `tasks`, `job`, `options` and `notes`. The rest is only to be read."""

    name: str  # launch, exec, autostop, jobs_launch, serve_update and so on.
    user: str = ""
    role: str = "user"
    workspace: str = "default"
    target: str | None = None  # The cluster, pool, service, managed job or request, if named.
    dry_run: bool = False  # It only asks what would happen.
    client_version: str | None = None
    tasks: list[dict[str, Any]] = field(default_factory=list)  # Each with its merged `config`.
    job: dict[str, Any] = field(default_factory=dict)  # What the tasks share, such as `schedule`.
    options: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # Shown to the user.


class Refuse(Exception):
    """Raise it to refuse a request. The user reads its message."""


class Policy(ABC):
    @abstractmethod
    def review(self, request: Request) -> Request:
        """Returns the request, changed or not, or raises `Refuse`."""
