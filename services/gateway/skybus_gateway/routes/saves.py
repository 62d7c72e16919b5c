"""Routes that hand out a managed task's artifacts and its checkpoint."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from skybus_gateway.api.context import Call, Reading
from skybus_gateway.api.streams import Stream
from skybus_gateway.routes.managed import JobChoice, TaskChoice, get_task
from skybus_shared import manifest
from skybus_shared.contracts.base import Model, Page, Refusal
from skybus_shared.contracts.saves import ListSaves, SaveKind, save_key
from skybus_shared.runtime.objects import ObjectStore, open_store

router = APIRouter(prefix="/v1/jobs/{job_id}/tasks/{task}/files", tags=["managed jobs"])

_BYTES = "application/octet-stream"
_EMPTY = hashlib.sha256().hexdigest()  # An empty file is listed, and not stored.


class SavedFile(Model):
    rank: int
    path: str
    kind: str
    size: int
    mode: int
    digest: str
    target: str


def _replaced() -> Refusal:
    hint = "A running task replaces its checkpoint. List its files again."
    return Refusal("not-found", "That file is no longer stored.", hint)


def _objects(call: Call) -> ObjectStore:
    return open_store(call.gateway.service.settings)


@router.get("", response_model=Page[SavedFile])
async def list_saved_files(
    call: Reading, job_id: JobChoice, task: TaskChoice, kind: SaveKind = "artifacts"
) -> Response:
    """In a name that is not UTF-8, each odd byte is the code point U+DC00 plus that byte."""
    uid, files = (await get_task(call, job_id, task)).task.uid, []
    saves = (await call.ask(ListSaves(**call.caller.ownership(), job_uid=uid))).items
    for save in sorted((save for save in saves if save.kind == kind), key=lambda save: save.rank):
        key = save_key(call.caller.workspace, uid, kind, save.rank, save.manifest)
        try:
            content = await _objects(call).read(key)
        except FileNotFoundError:
            raise _replaced() from None
        entries = await asyncio.to_thread(sorted, manifest.decode(content.splitlines()))
        files += [{"rank": save.rank, **entry._asdict()} for entry in entries]
    page = Page[SavedFile](items=[]).model_dump() | {"items": files}
    return Response(await asyncio.to_thread(json.dumps, page), media_type="application/json")


@router.get(
    "/{digest}", status_code=200, response_class=Stream, responses={200: {"content": {_BYTES: {}}}}
)
async def read_saved_file(
    call: Reading,
    job_id: JobChoice,
    task: TaskChoice,
    digest: Annotated[str, Path(pattern=manifest.DIGEST_PATTERN)],
    kind: SaveKind = "artifacts",
    rank: Annotated[int, Query(ge=0, le=1_000_000)] = 0,
) -> Stream:
    """The bytes of one file of its artifacts or its checkpoint."""
    uid = (await get_task(call, job_id, task)).task.uid
    pieces = _objects(call).stream([save_key(call.caller.workspace, uid, kind, rank, digest)])
    try:
        first = b"" if digest == _EMPTY else await anext(pieces, b"")
    except FileNotFoundError:
        raise _replaced() from None

    async def content() -> AsyncIterator[bytes]:
        if first:
            yield first
            async for piece in pieces:
                yield piece

    return Stream(content(), _BYTES)
