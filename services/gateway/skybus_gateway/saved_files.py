"""Reads a page of a task's saved files, at a cost that does not grow with their number."""

import hashlib
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from skybus_shared import manifest
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.objects import ObjectStore

# Which saves were being listed, then a rank, and a byte of its manifest.
CURSOR_PATTERN = r"^[0-9a-f]{16}\.[0-9]{1,7}\.[0-9]{1,10}$"
_BYTES_AT_ONCE = 4 * manifest.MAX_LINE_BYTES

Ranked = tuple[int, manifest.Entry]


def replaced() -> Refusal:
    hint = "A running task replaces its checkpoint. List its files again."
    return Refusal("not-found", "That file is no longer stored.", hint)


async def read_page(
    objects: ObjectStore, manifests: Mapping[int, str], after: str | None, limit: int
) -> tuple[list[Ranked], str | None]:
    """`manifests` has each rank's key. The pages of one listing never mix two saves."""
    saves = hashlib.sha256(repr(sorted(manifests.items())).encode()).hexdigest()[:16]
    listed, first_rank, first_byte = (after or f"{saves}.0.0").split(".")
    if listed != saves:
        detail = "The task has saved again since the page before."
        raise Refusal("not-found", detail, "List its files again, from the first page.")
    found: list[Ranked] = []
    for rank in sorted(rank for rank in manifests if rank >= int(first_rank)):
        start = int(first_byte) if rank == int(first_rank) else 0
        async with aclosing(_lines(objects, manifests[rank], start)) as lines:
            async for offset, line in lines:
                if len(found) == limit:
                    return found, f"{saves}.{rank}.{offset}"
                found.append((rank, _entry(line)))
    return found, None


async def _lines(
    objects: ObjectStore, key: str, offset: int
) -> AsyncGenerator[tuple[int, bytes], None]:
    while True:
        try:
            piece = await objects.read(key, offset, _BYTES_AT_ONCE)
        except FileNotFoundError:
            raise replaced() from None
        lines, is_last = piece.splitlines(keepends=True), len(piece) < _BYTES_AT_ONCE
        if lines[1:] and not is_last:
            lines.pop()  # It may be cut short.
        for line in lines:
            yield offset, line
            offset += len(line)
        if is_last:
            return


def _entry(line: bytes) -> manifest.Entry:
    """The whole manifest was checked as it was saved, so only a cursor can be at fault."""
    try:
        return manifest.entry_of(line)
    except manifest.ManifestError:
        raise Refusal("invalid", "`after` is not the `next` of one of these pages.") from None
