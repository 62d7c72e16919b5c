"""The bulk data on a link: output on its way to the bus, and files on their way to the node."""

from collections.abc import Iterable, Mapping
from functools import partial

from skybus_provisioner.links.translation import BlobRequest, RestoreRequest
from skybus_provisioner.records import Assignment
from skybus_shared.contracts.base import now
from skybus_shared.contracts.logs import MAX_CHUNK_BYTES, LogChunk, LogTags
from skybus_shared.contracts.saves import save_key
from skybus_shared.link.mux import Channel
from skybus_shared.runtime import wire
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.objects import PATIENCE_SECONDS, ObjectStore, upload_key
from skybus_shared.runtime.waiting import through_outages

_FLOOD_BYTES = 64 * 1024


async def forward_log(channel: Channel, bus: Bus, assignment: Assignment, offset: int) -> None:
    """Acknowledges only what the stream has stored. The rest waits in the node's journal."""
    parent = assignment.traceparent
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
        if len(data) >= _FLOOD_BYTES:  # A chunk costs about the same whatever its size.
            channel.widen()
        await channel.send_json({"offset": offset})


async def send_blobs(channel: Channel, objects: ObjectStore, workspace: str) -> None:
    request = BlobRequest.model_validate(await channel.receive_json())
    await _send(channel, objects, (upload_key(workspace, d) for d in request.digests), "an upload")


async def send_saved(
    channel: Channel, objects: ObjectStore, given: Mapping[str, Assignment]
) -> None:
    """An attempt may read its own task's checkpoints, and the artifacts that are its inputs."""
    request = RestoreRequest.model_validate(await channel.receive_json())
    assignment = given.get(request.attempt)
    if not (assignment and assignment.script and assignment.script.keeping):
        return channel.close("its attempt has ended")
    inputs = {each.job_uid for each in assignment.script.keeping.inputs}
    tasks = {assignment.job_uid} if request.kind == "checkpoint" else inputs
    if any(task not in tasks for task, _, _ in request.blobs):
        return channel.close("that is another task's")
    keys = [save_key(assignment.workspace, t, request.kind, r, d) for t, r, d in request.blobs]
    return await _send(channel, objects, keys, "a save")


async def _send(channel: Channel, objects: ObjectStore, keys: Iterable[str], what: str) -> None:
    try:
        async for piece in objects.stream(keys, patience=PATIENCE_SECONDS):
            await channel.send(piece)
    except OSError as error:
        channel.close(f"the server cannot read {what}: {error.strerror}")
    else:
        channel.end()
