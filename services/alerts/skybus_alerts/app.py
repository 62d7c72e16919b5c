"""Wires the alerts service together."""

from pathlib import Path

from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    return Service("alerts", settings, migrations=Path(__file__).parent / "migrations")
