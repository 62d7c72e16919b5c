"""Wires the optimizer together."""

from functools import partial
from pathlib import Path

from skybus_optimizer import handlers, queries, store
from skybus_optimizer.catalog.refreshing import TICK_SECONDS, Refresher
from skybus_optimizer.catalog.stored import Library
from skybus_optimizer.markets import Markets
from skybus_shared.contracts import prices
from skybus_shared.contracts.placement import CapacityEvent, PlaceCluster
from skybus_shared.contracts.plans import MakePlan, PriceVolume, Reprice
from skybus_shared.runtime.config import Config, live_config
from skybus_shared.runtime.objects import open_store
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("optimizer", settings, migrations=Path(__file__).parent / "migrations")
    config = live_config(settings.home.config_file, Config)
    objects = open_store(settings)
    library = Library(service)
    refresher = Refresher(service, library, config)
    markets = Markets(library, refresher, config)

    service.handle(PlaceCluster, handlers.Placer(markets).place_cluster)
    service.handle(CapacityEvent, partial(handlers.note_shortage, config))

    service.answer(MakePlan, partial(queries.make_plan, service, markets))
    service.answer(Reprice, partial(queries.reprice, service, markets))
    service.answer(PriceVolume, queries.price_volume)
    service.answer(prices.ListGpus, partial(queries.list_gpus, service, markets))
    service.answer_from_database(prices.ListPriceLists, queries.list_price_lists)
    service.answer(prices.ImportPrices, partial(queries.import_prices, library, objects))
    service.answer(prices.RemovePrices, partial(queries.remove_prices, service, library))
    service.answer(prices.RefreshPrices, partial(queries.refresh_prices, refresher, config))

    service.every(TICK_SECONDS, "refresh of prices", refresher.tick)
    service.every(3600, "clean-up", partial(_forget_old, service))
    return service


async def _forget_old(service: Service) -> None:
    async with service.connection() as db:
        await store.forget_old(db)
