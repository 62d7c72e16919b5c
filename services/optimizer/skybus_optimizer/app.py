"""Wires the optimizer together."""

from pathlib import Path

from skybus_optimizer import handlers
from skybus_shared.contracts.placement import PlaceCluster
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("optimizer", settings, migrations=Path(__file__).parent / "migrations")
    service.handle(PlaceCluster, handlers.place_cluster)
    return service
