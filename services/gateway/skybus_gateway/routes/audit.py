"""The route that reads the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query

from skybus_gateway.api.context import Limit, Managing
from skybus_gateway.api.times import Moment
from skybus_gateway.identity import audit
from skybus_gateway.identity.records import AuditEntry
from skybus_shared.contracts.base import Page

router = APIRouter(prefix="/v1/audit", tags=["audit"])

Word = Annotated[str | None, Query(max_length=200)]


@router.get("")
async def list_audit_entries(
    call: Managing,
    user: Word = None,
    in_workspace: Word = None,
    operation: Word = None,
    refused: Annotated[bool, Query(description="Only calls that lacked the right.")] = False,
    since: Moment | None = None,
    after: Annotated[int | None, Query(ge=0, le=2**62)] = None,
    limit: Limit = 200,
) -> Page[AuditEntry]:
    """Newest first. No route changes or deletes an entry."""
    choice = audit.Choice(user, in_workspace, operation, since, refused)
    async with call.gateway.service.connection() as db:
        return await audit.page(db, choice, after=after, limit=limit)
