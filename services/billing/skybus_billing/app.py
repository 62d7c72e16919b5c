"""Wires billing together."""

from functools import partial
from pathlib import Path

from skybus_billing import handlers, metrics, queries, totals
from skybus_billing.reconciler import EVERY_SECONDS, Reconciler
from skybus_shared.contracts.costs import GetCostReport, ListCharges
from skybus_shared.contracts.inventory import UsageEvent
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("billing", settings, migrations=Path(__file__).parent / "migrations")
    reconciler = Reconciler(service)

    service.handle(UsageEvent, handlers.note_usage)

    service.answer(GetCostReport, partial(queries.get_cost_report, service, reconciler))
    service.answer(ListCharges, partial(queries.list_charges, service, reconciler))

    service.every(EVERY_SECONDS, "reconciliation", reconciler.step)
    service.every(EVERY_SECONDS, "totals", partial(totals.add_ended_spans, service))
    service.before_scrape(partial(metrics.set_gauges, service))
    return service
