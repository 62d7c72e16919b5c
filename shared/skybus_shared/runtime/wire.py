"""How a model becomes the body of a NATS message."""

import zlib
from typing import TypeVar

from pydantic import BaseModel

from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.logs import LogChunk

M = TypeVar("M", bound=BaseModel)

# NATS closes the connection of a client that sends over 1 MiB, headers included.
MAX_BODY_BYTES = 900 * 1024
MAX_BUNDLE_BYTES = 128 * 1024
_COMPRESS_ABOVE = 768 * 1024
_RAW = b"#"  # Starts a line of JSON that is followed by its `data`, as it is.


def encode(model: BaseModel) -> bytes:
    """JSON. Only a body that is near the limit is compressed, so events stay readable.

    Output comes by the gigabyte, so it is spared base64.
    """
    if isinstance(model, LogChunk):
        head = model.model_copy(update={"data": b""}).model_dump_json().encode()
        return b"".join((_RAW, head, b"\n", model.data))
    body = model.model_dump_json().encode()
    if len(body) > _COMPRESS_ABOVE:
        body = zlib.compress(body)
    if len(body) > MAX_BODY_BYTES:
        raise Refusal(
            "too-large",
            f"This is over the limit of {MAX_BODY_BYTES // 1024} KiB for a message, compressed.",
            "Move long scripts and values into files in the workdir.",
        )
    return body


def decode_all(model: type[M], body: bytes) -> list[M]:
    """A bundle is several bodies, one a line."""
    return [decode(model, part) for part in (body.split(b"\n") if body[:1] == b"{" else [body])]


def decode(model: type[M], body: bytes) -> M:
    if body[:1] == _RAW:
        head, _, data = body.partition(b"\n")
        return model.model_validate_json(head[1:]).model_copy(update={"data": data})
    return model.model_validate_json(zlib.decompress(body) if body[:1] == b"\x78" else body)
