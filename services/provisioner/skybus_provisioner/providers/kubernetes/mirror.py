"""A copy of one kind of object, kept current by a watch for as long as it is of use."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Generic, TypeVar

from skybus_provisioner.providers.kubernetes.errors import ApiError
from skybus_provisioner.providers.kubernetes.merging import Json
from skybus_provisioner.providers.protocol import ProviderError

if TYPE_CHECKING:
    from skybus_provisioner.providers.kubernetes.api import Api

Kept = TypeVar("Kept")

IDLE_SECONDS = 600
_PAGE = 500
_SHORTEST_WATCH_SECONDS = 1  # A proxy that ends each one at once must not make us spin.


class Mirror(Generic[Kept]):
    def __init__(
        self,
        api: "Api",
        path: str,
        keep: Callable[[Json], Kept],
        on_change: Callable[[Kept, bool], None] | None = None,
        **query: str,
    ) -> None:
        """`on_change` is told whether the object is gone. With it, objects keep the watch going."""
        self._api, self._path, self._query = api, path, query
        self._keep, self._on_change = keep, on_change
        self.items: dict[str, Kept] = {}  # By uid.
        self._used_at = 0.0
        self._listed: asyncio.Future[Exception | None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()

    async def current(self) -> list[Kept]:
        self._used_at = time.monotonic()
        if self._listed is None or self._following is None or self._following.done():
            self._listed = asyncio.get_running_loop().create_future()
            self._following = asyncio.create_task(self._follow(self._listed))
        if error := await asyncio.shield(self._listed):
            raise error
        return list(self.items.values())

    async def until(self, condition: Callable[[list[Kept]], bool]) -> None:
        while not condition(await self.current()):
            await self._changed.wait()

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    async def _follow(self, listed: "asyncio.Future[Exception | None]") -> None:
        """After a failure it ends, and the next use lists anew."""
        failure: Exception = ProviderError("the watch was closed")
        try:
            version = await self._list()
            listed.set_result(None)
            while time.monotonic() - self._used_at < IDLE_SECONDS or (
                self._on_change and self.items
            ):
                began = time.monotonic()
                version = await self._watch(version) or await self._list()
                await asyncio.sleep(began + _SHORTEST_WATCH_SECONDS - time.monotonic())
        except Exception as error:
            failure = error
        finally:
            if not listed.done():
                listed.set_result(failure)
            self._announce()

    async def _list(self) -> str:
        items: dict[str, Kept] = {}
        query = {"limit": str(_PAGE), **self._query}
        while True:
            page = await self._api.call("GET", self._path, None, **query)
            items |= {item["metadata"]["uid"]: self._keep(item) for item in page["items"] or ()}
            if not (token := page["metadata"].get("continue")):
                break
            query["continue"] = token
        before, self.items = self.items, items
        for uid, kept in (before | items).items():
            if self._on_change and before.get(uid) != items.get(uid):
                self._on_change(kept, uid not in items)
        self._announce()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> str | None:
        """Where to go on from. None if that is too long ago for the server."""
        try:
            events = self._api.watch(self._path, resourceVersion=version, **self._query)
            async with aclosing(events):
                async for event in events:
                    if event["type"] == "ERROR":
                        return None
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._apply(event["object"], is_gone=event["type"] == "DELETED")
        except ApiError as error:
            if error.status != 410:
                raise
            return None
        return version

    def _apply(self, item: Json, *, is_gone: bool) -> None:
        uid = item["metadata"]["uid"]
        kept = self.items[uid] = self._keep(item)
        if is_gone:
            del self.items[uid]
        if self._on_change:
            self._on_change(kept, is_gone)
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
