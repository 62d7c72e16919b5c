"""Routes for requests: the record of each write call."""

from typing import Annotated

from fastapi import APIRouter, Query

from skybus_gateway import handlers, store
from skybus_gateway.api.admitting import NoOptions, admit
from skybus_gateway.api.context import Limit, Reading, Wait, Writing
from skybus_gateway.api.writing import watch
from skybus_gateway.records import Request
from skybus_shared.contracts.base import Page

router = APIRouter(prefix="/v1/requests", tags=["requests"])


@router.get("")
async def list_requests(
    call: Reading,
    unfinished: bool = False,
    all_users: bool = False,
    after: Annotated[int | None, Query(ge=0, le=2**62)] = None,
    limit: Limit = 100,
) -> Page[Request]:
    """Newest first."""
    async with call.gateway.service.connection() as db:
        return await store.page(
            db, call.caller, unfinished=unfinished, all_users=all_users, after=after, limit=limit
        )


@router.get("/{request_id}")
async def get_request(
    call: Reading,
    request_id: str,
    wait: Wait = 0,
    after: Annotated[int | None, Query(description="Stop waiting at any later version.")] = None,
) -> Request:
    """The start of an id will do, if no other starts the same way."""
    async with call.gateway.service.connection() as db:
        request_id = await store.resolve(db, call.caller, request_id)
    return await watch(call.gateway.service, request_id, wait, after)


@router.post("/{request_id}/cancel")
async def cancel_request(call: Writing, request_id: str) -> Request:
    """Take back a launch, exec or start that has not ended. What it began is undone."""
    async with call.gateway.service.connection() as db:
        request_id = await store.resolve(db, call.caller, request_id)
    await admit(call, "request_cancel", request_id, NoOptions())
    async with call.gateway.service.transaction() as tx:
        call.require("write", owner=(await store.get(tx.db, request_id)).owner)
        await handlers.cancel_request(tx, request_id)
        return await store.get(tx.db, request_id)
