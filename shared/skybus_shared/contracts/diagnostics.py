"""What the services tell of themselves and of their work."""

from datetime import datetime
from typing import Any

from pydantic import Field

from skybus_shared.contracts.base import Model


class Span(Model):
    id: str
    parent_id: str | None = None
    service: str
    name: str
    started_at: datetime
    seconds: float
    error: str | None = Field(default=None, description="The kind of error that it ended in.")
    details: dict[str, str | int] = {}


class Process(Model):
    """For a support bundle, so all of it is masked."""

    pid: int
    python: str
    platform: str
    environment: dict[str, str]
    metrics: str
    log: list[dict[str, Any]]


class Replica(Model):
    service: str
    instance: str
    version: str
    trouble: str | None
    warnings: list[str]
    process: Process | None
