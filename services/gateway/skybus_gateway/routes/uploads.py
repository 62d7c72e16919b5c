"""Routes that take in users' files."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field
from starlette.requests import ClientDisconnect

from skybus_gateway.api.context import Reading, Writing
from skybus_gateway.api.tasks import Body, Digest
from skybus_gateway.uploads.parts import UploadedFile
from skybus_gateway.uploads.receiving import require_allowed_size
from skybus_shared.manifest import DIGEST_PATTERN

router = APIRouter(prefix="/v1/uploads", tags=["uploads"])

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_TAKES_BYTES = {"requestBody": {"content": _BYTES}}
_FileDigest = Annotated[str, Path(pattern=DIGEST_PATTERN, description="The whole file's SHA-256.")]


class Digests(Body):
    digests: list[Digest]


class Offered(Body):
    digests: list[Digest] = Field(default=[], max_length=10_000)
    manifests: list[Digest] = Field(
        default=[], max_length=10, description="One is missing unless all of its files are here."
    )


@router.post("/missing")
async def find_missing(call: Writing, body: Offered) -> Digests:
    """Which of these SHA-256 digests the workspace does not have yet."""
    uploads, workspace = call.gateway.uploads, call.caller.workspace
    missing = await uploads.missing(call.caller, body.digests) if body.digests else []
    for digest in body.manifests:
        if digest not in missing and not await uploads.manifests.is_whole(workspace, digest):
            missing.append(digest)
    return Digests(digests=missing)


@router.post("", openapi_extra=_TAKES_BYTES)
async def upload(call: Writing, request: Request) -> Digests:
    """Any number of files, each as the line `<sha256> <size>` followed by its bytes."""
    file_gib = call.gateway.config.last_good().limits.upload_file_gib
    digests = await call.gateway.uploads.receiver.receive(call.caller, request.stream(), file_gib)
    return Digests(digests=digests)


@router.get("/{digest}")
async def get_upload(
    call: Reading,
    digest: _FileDigest,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait while verifying.")] = 0,
) -> UploadedFile:
    """Whether the workspace has this file, or else how much of it the caller has sent."""
    return await call.gateway.uploads.parts.standing(call.caller, digest, wait)


@router.patch("/{digest}", openapi_extra=_TAKES_BYTES)
async def upload_part(
    call: Writing,
    request: Request,
    digest: _FileDigest,
    size: Annotated[int, Query(ge=1, description="Of the whole file.")],
    offset: Annotated[int, Query(ge=0, description="What `received` last said.")] = 0,
) -> UploadedFile:
    """The next 1 to 64 MiB of a large file. If the call is cut off, what has come is kept."""
    require_allowed_size(size, call.gateway.config.last_good().limits.upload_file_gib)
    return await call.gateway.uploads.parts.add(
        call.caller, digest, size, offset, _until_cut(request)
    )


async def _until_cut(request: Request) -> AsyncIterator[bytes]:
    with suppress(ClientDisconnect):
        async for piece in request.stream():
            yield piece
