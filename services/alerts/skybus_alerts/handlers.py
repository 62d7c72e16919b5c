"""Raises alerts from events, also from those that came while config.yaml had a mistake."""

import asyncio

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_alerts import matching, store, wording
from skybus_alerts.settings import AlertSettings
from skybus_alerts.tables import alerts, beginning, held
from skybus_shared.contracts.base import Event
from skybus_shared.contracts.events import catalogue
from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

_LOOK_SECONDS = 2
_HELD_AT_ONCE = 200


class Intake:
    def __init__(self, service: Service, settings: AlertSettings) -> None:
        self._service = service
        self._settings = settings
        self._applied: Alerts | None = None
        self._may_hold = True

    def wants(self, event: Event) -> bool:
        rules, mistake = self._settings.read()
        return bool(mistake or matching.destinations_of(event, rules))

    async def take(self, tx: Transaction, event: Event) -> None:
        if event.time < (await tx.db.execute(sa.select(beginning.c.at))).scalar_one():
            return
        rules, mistake = self._settings.read()
        await _raise_alerts(tx, event, rules)
        if mistake:
            row = {"noun": event.noun, "event": event.model_dump_json()}
            await tx.db.execute(sa.insert(held), row)
            tx.after_commit.append(self._note_held)

    async def follow_settings(self) -> None:
        """Reads only the file, unless it has changed."""
        rules, mistake = self._settings.read()
        if mistake:
            self._may_hold = True  # Another replica may hold events, and die before it is mended.
        elif self._may_hold:
            self._may_hold = False
            try:
                await self._release_held(rules)
            except BaseException:
                self._may_hold = True
                raise
        if rules != self._applied:
            async with self._service.transaction() as tx:
                await store.retry_now(tx, list(await store.pending(tx.db)))
            self._applied = rules
        await asyncio.sleep(_LOOK_SECONDS)

    def _note_held(self) -> None:
        self._may_hold = True

    async def _release_held(self, rules: Alerts) -> None:
        models = {model.noun: model for model in catalogue()}
        oldest = sa.select(held.c.number).order_by(held.c.number).limit(_HELD_AT_ONCE)
        take = sa.delete(held).where(held.c.number.in_(oldest.with_for_update())).returning(held)
        while True:
            async with self._service.transaction() as tx:
                rows = sorted(await tx.db.execute(take), key=lambda row: row.number)
                for row in rows:
                    await _raise_alerts(tx, models[row.noun].model_validate_json(row.event), rules)
            if not rows:
                return


async def _raise_alerts(tx: Transaction, event: Event, rules: Alerts) -> None:
    """A destination gets one alert for an event, however many rules fire, and however often."""
    if not (names := sorted(matching.destinations_of(event, rules))):
        return
    row = {
        **event.ownership(),
        "id": event.id,
        "condition": matching.condition_of(event) or "event",
        "summary": wording.summary_of(event),
        "raised_at": event.time,
        "event": event.model_dump_json(),
    }
    rows = [row | {"destination": name} for name in names]
    await tx.db.execute(insert(alerts).on_conflict_do_nothing(), rows)
    for name in names:
        tx.wake(store.DELIVERY, name)
