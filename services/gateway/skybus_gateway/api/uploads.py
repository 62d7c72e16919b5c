"""Routes that take in users' files."""

from fastapi import APIRouter, Request
from pydantic import Field

from skybus_gateway.api.context import Writing
from skybus_gateway.api.tasks import Body, Digest

router = APIRouter(prefix="/v1/uploads", tags=["uploads"])

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Digests(Body):
    digests: list[Digest]


class Offered(Body):
    digests: list[Digest] = Field(max_length=10_000)


@router.post("/missing")
async def find_missing(call: Writing, body: Offered) -> Digests:
    """Which of these SHA-256 digests the workspace does not have yet."""
    return Digests(digests=await call.gateway.uploads.missing(call.caller, body.digests))


@router.post("", openapi_extra={"requestBody": {"content": _BYTES}})
async def upload(call: Writing, request: Request) -> Digests:
    """Any number of files, each as the line `<sha256> <size>` followed by its bytes."""
    file_gib = call.gateway.config.last_good().limits.upload_file_gib
    digests = await call.gateway.uploads.receive(call.caller, request.stream(), file_gib)
    return Digests(digests=digests)
