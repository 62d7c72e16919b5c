"""Lets a node send a save's large files straight to the bucket.

Each is a multipart upload, even if it has one part. A node's URLs are for parts, and only the
server can join those into an object. So no URL makes or replaces one, and all die with the upload.
"""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

from pydantic import TypeAdapter

from skybus_provisioner.links.wishes import MAX_PARTS, JoinWish, PartWish
from skybus_provisioner.metrics import TRANSFERS
from skybus_shared.link.mux import Channel
from skybus_shared.link.protocol import MIN_DIRECT_BYTES, PartReply, SaveKind, SaveReply
from skybus_shared.runtime.objects import ObjectStore, StoreError
from skybus_shared.runtime.objects.direct import Direct
from skybus_shared.runtime.objects.multipart import Multipart, Upload
from skybus_shared.runtime.objects.store import AT_ONCE

PART_BYTES = 8 * 2**20
_WISH: TypeAdapter[PartWish | JoinWish] = TypeAdapter(PartWish | JoinWish)


class Refused(Exception):
    """Its message goes into the job's log."""


async def reply(channel: Channel, message: SaveReply | PartReply) -> None:
    await channel.send(json.dumps(message).encode() + b"\n")


def part_bytes(size: int) -> int:
    """It depends on nothing else, so that a later try can use the parts of an earlier one."""
    return max(PART_BYTES, math.ceil(size / MAX_PARTS))


class Parts:
    """One for each try at a save. Unless that fails, leaving it aborts what is still unfinished."""

    def __init__(
        self,
        channel: Channel,
        objects: ObjectStore,
        kind: SaveKind,
        folder: str,
        require_open: Callable[[], Awaitable[None]],
    ) -> None:
        self._channel, self._objects, self._folder = channel, objects, folder
        self._require_open = require_open
        self._counter = TRANSFERS.labels(kind, "from_node", "direct")
        self._client: Multipart | None = None
        # These are by digest.
        self._sizes: dict[str, int] = {}
        self._uploads: dict[str, Upload] = {}
        self._arrived: dict[str, set[tuple[int, str]]] = {}  # In an earlier try.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._joined: set[str] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        if self._client:
            async with self._client:
                if not failure:
                    with suppress(StoreError):  # A sweep gets them.
                        await self._client.abort(self._uploads.values())

    async def take(self, lacking: dict[str, int], *, is_wanted: bool) -> dict[str, int]:
        """Returns the files that the node has been told to send through the link."""
        self._sizes = {each: size for each, size in lacking.items() if size >= MIN_DIRECT_BYTES}
        answer: SaveReply = {"lacking": list(lacking)}
        if (direct := self._objects.direct) and self._sizes and is_wanted:
            try:
                await self._take_over(direct)
            except StoreError as error:
                answer["obstacle"] = str(error)
            else:
                sizes = {digest: part_bytes(size) for digest, size in self._sizes.items()}
                await reply(self._channel, answer | {"direct": sizes, "store": direct.for_nodes})
                await self._serve(direct)
                lacking = {each: lacking[each] for each in lacking if each not in self._joined}
                answer = {"lacking": list(lacking)}
        await reply(self._channel, answer)
        return lacking

    @property
    def _multipart(self) -> Multipart:
        assert self._client
        return self._client

    async def _take_over(self, direct: Direct) -> None:
        """Aborts all but what this save can go on with, which keeps a node within its limit."""
        await self._require_open()
        self._client = Multipart(direct)
        unwanted = []
        for upload in await self._multipart.unfinished(self._folder):
            digest = upload.key.removeprefix(self._folder)
            if digest in self._sizes and digest not in self._uploads:
                self._uploads[digest] = upload
            else:
                unwanted.append(upload)
        await self._multipart.abort(unwanted)

    async def _serve(self, direct: Direct) -> None:
        room = asyncio.Semaphore(AT_ONCE)

        async def answer(wish: PartWish | JoinWish) -> None:
            try:
                given = await self._grant(direct, wish)
            except StoreError as error:
                given = {"obstacle": str(error)}
            await reply(self._channel, given | {"id": wish.id})
            room.release()

        try:
            async with asyncio.TaskGroup() as group:
                while message := await self._channel.receive_json():
                    await room.acquire()
                    group.create_task(answer(_WISH.validate_python(message)))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _grant(self, direct: Direct, wish: PartWish | JoinWish) -> PartReply:
        digest = wish.digest
        if digest not in self._sizes or digest in self._joined:
            raise Refused("it sends a file that was not asked for")
        size, each = self._sizes[digest], part_bytes(self._sizes[digest])
        count = math.ceil(size / each)
        if wish.part > count if isinstance(wish, PartWish) else len(wish.tags) != count:
            raise Refused("a file has the wrong number of parts")
        upload = await self._upload_of(digest)
        if isinstance(wish, JoinWish):
            await self._join(digest, upload, wish.tags)
        elif (wish.part, wish.tag) not in self._arrived[digest]:
            length, md5 = min(each, size - each * (wish.part - 1)), bytes.fromhex(wish.md5)
            url, headers = await direct.url_for_part(upload.key, upload.id, wish.part, length, md5)
            return {"url": url, "headers": headers}
        return {}

    async def _upload_of(self, digest: str) -> Upload:
        async with self._turns[digest]:
            if digest not in self._uploads:
                self._uploads[digest] = await self._multipart.begin(self._folder + digest)
                self._arrived[digest] = set()
            elif digest not in self._arrived:
                self._arrived[digest] = await self._multipart.parts(self._uploads[digest])
            return self._uploads[digest]

    async def _join(self, digest: str, upload: Upload, tags: list[str]) -> None:
        await self._require_open()  # Or it could replace what the next attempt has stored.
        try:
            await self._multipart.join(upload, tags)
        except StoreError:
            if not await self._objects.sizes([upload.key]):  # Only the answer may have been lost.
                raise
        if self._uploads.pop(digest, None):
            self._joined.add(digest)
            self._counter.inc(self._sizes[digest])
