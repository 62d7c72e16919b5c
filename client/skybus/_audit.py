"""Reads the audit log."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from skybus._calls import Caller
from skybus._resources import When, parse


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: datetime
    user: str | None  # None if the caller was not recognised.
    token_id: str | None
    address: str | None
    workspace: str | None
    operation: str
    method: str
    path: str
    status: int | None  # Of HTTP. None if it has had no answer.
    details: dict[str, Any]


class Audit(Caller):
    """For an admin. Get one as `Client.audit`."""

    def entries(
        self,
        *,
        user: str | None = None,
        workspace: str | None = None,
        operation: str | None = None,
        since: When | None = None,
        refused: bool = False,
    ) -> Iterator[AuditEntry]:
        """Newest first."""
        query = {"user": user, "in_workspace": workspace, "operation": operation}
        pages = self._transport.pages("/audit", query | {"since": since, "refused": refused})
        return (parse(AuditEntry, entry) for entry in pages)
