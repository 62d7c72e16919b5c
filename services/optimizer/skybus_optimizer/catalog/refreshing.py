"""Downloads price lists: when asked, and on a timer for the clouds that are in use."""

import asyncio
import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from urllib.error import HTTPError, URLError

from skybus_optimizer import store
from skybus_optimizer.catalog import clouds
from skybus_optimizer.catalog.rows import Unreadable
from skybus_optimizer.catalog.stored import Library
from skybus_shared.contracts.base import SERVER, Refusal, now
from skybus_shared.contracts.placement import CheckProviders, ProviderStatus
from skybus_shared.contracts.prices import MAX_LIST_BYTES, PriceReport
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

TICK_SECONDS = 5
_ASK_AGAIN_SECONDS = 600
_QUIET_SECONDS = 15
_DOWNLOAD_SECONDS = 45
_AT_ONCE = 4


class Refresher:
    def __init__(self, service: Service, library: Library, config: LiveFile[Config]) -> None:
        self._service = service
        self._library = library
        self._config = config
        self._enabled: set[str] = set()
        self._ask_at = 0.0
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def hear_of(self, providers: Iterable[ProviderStatus]) -> None:
        self._enabled = {p.name for p in providers if p.enabled and not (p.hosts or p.offers)}
        self._ask_at = time.monotonic() + _ASK_AGAIN_SECONDS

    async def tick(self) -> None:
        settings = self._config.last_good().prices
        if not settings.refresh_hours:
            return
        if time.monotonic() >= self._ask_at:
            try:
                answer = await self._service.bus.ask(CheckProviders(**SERVER), patience=0)
                self.hear_of(answer.items)
            except Refusal as refusal:
                log.debug("Cannot learn which clouds are enabled: %s", refusal)
        if watched := self._enabled | set(settings.also_refresh):
            every = timedelta(hours=settings.refresh_hours)
            async with self._service.connection() as db:
                stored = (await store.lists(db)).values()
                own = {info.cloud for info, _ in stored if info.origin == "import"}
                due = [c for c in sorted(watched - own) if await store.claim_download(db, c, every)]
            await self.refresh(due, settings.url)

    async def refresh(self, names: Iterable[str], url: str) -> list[PriceReport]:
        return await asyncio.gather(*(self._refresh_one(name, url) for name in names))

    async def _refresh_one(self, cloud: str, url: str) -> PriceReport:
        async with self._turns:
            try:
                dated, machines = await asyncio.to_thread(_download, f"{url}/{cloud}/vms.csv")
                zones = await self._zone_names(cloud, url)
            except Unreadable as cause:
                report = PriceReport(cloud=cloud, error=str(cause))
            else:
                report = await self._library.replace(cloud, "download", dated, machines, zones)
        if report.error:
            log.warning("Keeping the last good prices of %s: %s", cloud, report.error)
            async with self._service.connection() as db:
                await store.note_download(db, cloud, report.error)
        elif report.skipped:
            log.warning("Skipped %d rows of %s: %s", report.skipped, cloud, report.bad_rows[:3])
        return report

    async def _zone_names(self, cloud: str, url: str) -> bytes | None:
        """Names seldom change, so the last ones will do if the source has none."""
        if not clouds.cloud(cloud).has_zone_ids:
            return None
        try:
            source = f"{url}/{cloud}/{clouds.ZONE_NAMES_FILE}"
            return (await asyncio.to_thread(_download, source))[1]
        except Unreadable:
            async with self._service.connection() as db:
                return (await store.files(db, cloud))[2]


def _download(url: str) -> tuple[datetime, bytes]:
    from urllib.request import urlopen  # With ssl, this is memory that most servers never need.

    deadline, content = time.monotonic() + _DOWNLOAD_SECONDS, bytearray()
    try:
        with urlopen(url, timeout=_QUIET_SECONDS) as reply:
            while piece := reply.read1(1 << 16):
                content += piece
                if len(content) > MAX_LIST_BYTES:
                    raise Unreadable(f"{url} is larger than {MAX_LIST_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise Unreadable(f"{url} took more than {_DOWNLOAD_SECONDS} seconds")
            if reply.length:
                raise Unreadable(f"{url} was cut short")
            return _date(reply.headers.get("Last-Modified", "")), bytes(content)
    except HTTPError as error:
        error.close()
        raise Unreadable(f"{url} answered with HTTP status {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise Unreadable(f"{url} could not be fetched: {str(cause)[:200]!r}") from None


def _date(header: str) -> datetime:
    try:
        return min(parsedate_to_datetime(header).astimezone(UTC), now())
    except (ValueError, OverflowError):
        return now()
