"""The questions that the optimizer answers."""

import asyncio

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_optimizer import gpus, options, planning, pricing, store
from skybus_optimizer.catalog import clouds, starter
from skybus_optimizer.catalog.refreshing import Refresher
from skybus_optimizer.catalog.stored import Library
from skybus_optimizer.markets import Markets
from skybus_shared.contracts.base import Page, now
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.plans import MakePlan, Plan, PriceVolume, Reprice, VolumePrice
from skybus_shared.contracts.prices import (
    MAX_LIST_BYTES,
    GpuRow,
    ImportPrices,
    ListGpus,
    ListPriceLists,
    PriceListInfo,
    PriceReport,
    RefreshPrices,
    RemovePrices,
)
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service


async def make_plan(service: Service, markets: Markets, query: MakePlan) -> Plan:
    """The lists of clouds that are not enabled are read only if the plan turns out to need them."""
    query = query.model_copy(update={"tasks": [task.as_sold() for task in query.tasks]})
    async with service.connection() as db:
        also = () if query.clouds is None else query.clouds or None
        market = await markets.open(db, query.workspace, query.providers, also=also)
    plan = await asyncio.to_thread(planning.make_plan, query, market, now())
    if plan.cost is None and query.clouds is None:
        async with service.connection() as db:
            market = await markets.open(db, query.workspace, query.providers, also=None)
        plan = await asyncio.to_thread(planning.make_plan, query, market, now(), widen=True)
    return plan


async def reprice(service: Service, markets: Markets, query: Reprice) -> Machine:
    async with service.connection() as db:
        market = await markets.open(db, query.workspace, query.providers)
    return await asyncio.to_thread(pricing.today, query.machine, query.demand.as_sold(), market)


async def price_volume(query: PriceVolume) -> VolumePrice:
    return VolumePrice(hourly_price=options.volume_price(query.provider, query.terms))


async def list_gpus(service: Service, markets: Markets, query: ListGpus) -> Page[GpuRow]:
    async with service.connection() as db:
        also = [query.cloud] if query.cloud else None
        market = await markets.open(db, query.workspace, query.providers, also=also)
    return Page[GpuRow](items=await asyncio.to_thread(gpus.list_gpus, query, market))


async def list_price_lists(db: AsyncConnection, _: ListPriceLists) -> Page[PriceListInfo]:
    lists = {cloud: info for cloud, (info, _) in starter.price_lists().items()}
    lists |= {cloud: info for cloud, (info, _) in (await store.lists(db)).items()}
    for cloud, error in (await store.download_errors(db)).items():
        if error:
            missing = PriceListInfo(cloud=cloud, origin="download", dated=None, rows=0)
            lists[cloud] = lists.get(cloud, missing).model_copy(update={"error": error})
    return Page[PriceListInfo](items=[lists[cloud] for cloud in sorted(lists)])


async def import_prices(library: Library, objects: ObjectStore, query: ImportPrices) -> PriceReport:
    machines = await objects.read(query.machines_key)
    zones = await objects.read(query.zones_key, size=MAX_LIST_BYTES) if query.zones_key else None
    return await library.replace(query.cloud, "import", min(query.dated, now()), machines, zones)


async def refresh_prices(
    refresher: Refresher, config: LiveFile[Config], query: RefreshPrices
) -> Page[PriceReport]:
    url = config.current().prices.url
    return Page[PriceReport](items=await refresher.refresh(query.clouds or clouds.CLOUDS, url))


async def remove_prices(
    service: Service, library: Library, query: RemovePrices
) -> Page[PriceListInfo]:
    await library.remove(query.cloud)
    async with service.connection() as db:
        return await list_price_lists(db, ListPriceLists(**query.ownership()))
