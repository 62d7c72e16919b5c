"""Wires the billing service together."""

from pathlib import Path

from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    return Service("billing", settings, migrations=Path(__file__).parent / "migrations")
