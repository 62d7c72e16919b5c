"""The bulk data on a link: output on its way to the bus, and files on their way to the node."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from skybus_provisioner.links.wishes import SaveWish, UploadWish
from skybus_provisioner.metrics import TRANSFERS
from skybus_provisioner.records import Assignment
from skybus_shared.contracts.base import SERVER, now
from skybus_shared.contracts.logs import MAX_CHUNK_BYTES, LogChunk, LogTags
from skybus_shared.contracts.saves import save_key
from skybus_shared.contracts.uploads import ForgetUploads
from skybus_shared.link.mux import Channel
from skybus_shared.link.protocol import Located
from skybus_shared.runtime import wire
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.objects import PATIENCE_SECONDS, ObjectStore, StoreError, upload_key
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.waiting import Pace, through_outages

_FLOOD_BYTES = 64 * 1024

Forget = Callable[[str, list[str]], Awaitable[None]]  # Given a workspace, and digests.


async def forward_log(channel: Channel, bus: Bus, assignment: Assignment, offset: int) -> None:
    """Acknowledges only what the stream has stored. The rest waits in the node's journal."""
    parent, pace = assignment.traceparent, Pace()
    tags = assignment.script.tags if assignment.script else LogTags()
    while data := await channel.receive(MAX_CHUNK_BYTES):
        chunk = LogChunk(
            **assignment.ownership(),
            job_uid=assignment.job_uid,
            attempt=assignment.epoch,
            rank=assignment.rank,
            offset=offset,
            time=now(),
            data=data,
            tags=tags,
        )
        body = wire.encode(chunk)
        await through_outages(
            partial(bus.publish, chunk.route, body, message_id=None, traceparent=parent)
        )
        parent = None  # The first chunk joins the launch's trace; a week of them would drown it.
        offset += len(data)
        await channel.send_json({"offset": offset})
        # A chunk costs about the same whatever its size, and more to store than to publish.
        if len(data) >= _FLOOD_BYTES:
            channel.widen()
        else:
            await pace.turn(channel.unread)


async def send_blobs(
    channel: Channel, objects: ObjectStore, workspace: str, forget: Forget
) -> None:
    request = UploadWish.model_validate(await channel.receive_json())
    if request.doubts:
        with suppress(OSError):  # An outage says nothing of the files.
            if faults := await _faults(objects, workspace, request.doubts):
                await forget(workspace, list(faults))
                await channel.send(faults.get(request.doubts[0], b""))
        return channel.end()
    keys = [upload_key(workspace, digest) for digest in request.locate or request.digests]
    return await _answer(channel, objects, request, keys, "upload")


async def _faults(objects: ObjectStore, workspace: str, digests: list[str]) -> dict[str, bytes]:
    """A node's word is not taken for it. Only the first is read, as the rest may be large."""
    keys = {digest: upload_key(workspace, digest) for digest in digests}
    there = await objects.sizes(keys.values())
    faults = {digest: b"missing" for digest, key in keys.items() if key not in there}
    if (first := digests[0]) not in faults:
        hashed = hashlib.sha256()
        async for piece in objects.stream([keys[first]]):
            hashed.update(piece)
        if hashed.hexdigest() != first:
            faults[first] = b"damaged"
    return faults


async def forget_uploads(service: Service, workspace: str, digests: list[str]) -> None:
    async with service.transaction() as tx:
        tx.send(ForgetUploads(owner=SERVER["owner"], workspace=workspace, digests=digests))


async def send_saved(
    channel: Channel, objects: ObjectStore, given: Mapping[str, Assignment]
) -> None:
    """An attempt may read its own task's checkpoints, and the artifacts that are its inputs."""
    request = SaveWish.model_validate(await channel.receive_json())
    assignment = given.get(request.attempt)
    if not (assignment and assignment.script and assignment.script.keeping):
        return channel.close("its attempt has ended")
    inputs = {each.job_uid for each in assignment.script.keeping.inputs}
    tasks = {assignment.job_uid} if request.kind == "checkpoint" else inputs
    blobs = request.locate or request.blobs
    if any(task not in tasks for task, _, _ in blobs):
        return channel.close("that is another task's")
    keys = [save_key(assignment.workspace, t, request.kind, r, d) for t, r, d in blobs]
    return await _answer(channel, objects, request, keys, request.kind)


async def _answer(
    channel: Channel,
    objects: ObjectStore,
    request: UploadWish | SaveWish,
    keys: list[str],
    kind: str,
) -> None:
    TRANSFERS.labels(kind, "to_node", "direct").inc(request.fetched)
    if request.locate:
        await channel.send(json.dumps(await _locate(objects, keys)).encode())
        return channel.end()
    sent = TRANSFERS.labels(kind, "to_node", "link")
    try:
        async for piece in objects.stream(keys, patience=PATIENCE_SECONDS):
            await channel.send(piece)
            sent.inc(len(piece))
    except OSError as error:
        what = "an upload" if kind == "upload" else "a save"
        return channel.close(f"the server cannot read {what}: {error.strerror}")
    return channel.end()


async def _locate(objects: ObjectStore, keys: list[str]) -> Located:
    if not (direct := objects.direct):
        return {}
    try:
        return {"store": direct.for_nodes, "urls": await direct.urls_to_read(keys)}
    except StoreError as error:
        return {"obstacle": str(error)}
