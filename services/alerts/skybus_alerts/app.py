"""Wires the alerts service together."""

from functools import partial
from pathlib import Path

from skybus_alerts import metrics, reconciler, store
from skybus_alerts.handlers import Intake
from skybus_alerts.queries import Desk
from skybus_alerts.settings import AlertSettings
from skybus_shared.contracts import alerts
from skybus_shared.contracts.events import catalogue
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("alerts", settings, migrations=Path(__file__).parent / "migrations")
    config = AlertSettings(settings.home.config_file)
    intake, desk = Intake(service, config), Desk(service, config)

    for event in catalogue():
        service.handle(event, intake.take, only=intake.wants)

    service.answer_from_database(alerts.ListAlerts, desk.list_alerts)
    service.answer_from_database(alerts.ListDestinations, desk.list_destinations)
    service.answer(alerts.SendTestAlert, desk.send_test)
    service.answer(alerts.RetryAlerts, desk.retry)
    service.answer(alerts.DiscardAlerts, desk.discard)

    service.reconcile(store.DELIVERY, partial(reconciler.deliver, service, config))
    service.repeat("settings", intake.follow_settings)
    service.every(3600, "clean-up", partial(_forget_old, service))
    service.before_scrape(partial(metrics.set_gauges, service))
    return service


async def _forget_old(service: Service) -> None:
    async with service.connection() as db:
        await store.forget_old(db)
