"""Puts together the market of this moment from the store, the settings and the providers."""

from collections.abc import Iterable, Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_optimizer import store
from skybus_optimizer.catalog.refreshing import Refresher
from skybus_optimizer.catalog.stored import Library
from skybus_optimizer.market import Mark, Market
from skybus_shared.contracts.placement import ProviderStatus, Shortage
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile


class Markets:
    def __init__(self, library: Library, refresher: Refresher, config: LiveFile[Config]) -> None:
        self._library = library
        self._refresher = refresher
        self._config = config
        self._last: tuple[object, Market] | None = None  # With all that it was made from.

    async def open(
        self,
        db: AsyncConnection,
        workspace: str,
        providers: Sequence[ProviderStatus],
        *,
        also: Iterable[str] | None = (),
        tried: Iterable[Shortage] = (),
    ) -> Market:
        """With the prices of the enabled clouds, and `also` of these. None is all.

        While nothing changes, it is the same object.
        """
        self._refresher.hear_of(providers)
        needed = None if also is None else {*also, *(p.name for p in providers if p.enabled)}
        lists = await self._library.open(db, needed)
        marks = [*await store.marks(db, workspace), *(Mark(shortage, None) for shortage in tried)]
        config = self._config.last_good()
        facts, is_strict = (providers, lists, config.prices, marks), config.must_end_own_bill
        if self._last is None or self._last[0] != (facts, is_strict):
            self._last = (facts, is_strict), Market(*facts, must_end_own_bill=is_strict)
        return self._last[1]
