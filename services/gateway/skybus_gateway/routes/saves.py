"""Routes that hand out a managed task's artifacts and its checkpoint."""

import hashlib
import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from skybus_gateway import saved_files
from skybus_gateway.api.context import Call, Limit, Reading
from skybus_gateway.api.streams import Stream
from skybus_gateway.routes.managed import JobChoice, TaskChoice, get_task
from skybus_shared import manifest
from skybus_shared.contracts.base import Model, Page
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


def _objects(call: Call) -> ObjectStore:
    return open_store(call.gateway.service.settings)


@router.get("", response_model=Page[SavedFile])
async def list_saved_files(
    call: Reading,
    job_id: JobChoice,
    task: TaskChoice,
    kind: SaveKind = "artifacts",
    after: Annotated[str | None, Query(pattern=saved_files.CURSOR_PATTERN)] = None,
    limit: Limit = 200,
) -> Response:
    """By rank and path. If the task saves again between two pages, the second is `not-found`.

    In a name that is not UTF-8, each odd byte is the code point U+DC00 plus that byte.
    """
    uid = (await get_task(call, job_id, task)).task.uid
    saves = (await call.ask(ListSaves(**call.caller.ownership(), job_uid=uid))).items
    manifests = {
        save.rank: save_key(call.caller.workspace, uid, kind, save.rank, save.manifest)
        for save in saves
        if save.kind == kind
    }
    found, following = await saved_files.read_page(_objects(call), manifests, after, limit)
    files = [{"rank": rank, **entry._asdict()} for rank, entry in found]
    # Pydantic refuses those code points.
    return Response(json.dumps({"items": files, "next": following}), media_type="application/json")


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
        raise saved_files.replaced() from None

    async def content() -> AsyncIterator[bytes]:
        if first:
            yield first
            async for piece in pieces:
                yield piece

    return Stream(content(), _BYTES)
