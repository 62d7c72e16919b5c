"""What an admin can ask of the alerts service."""

import asyncio
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_alerts import channels, store
from skybus_alerts.records import Letter, Notice, Undelivered
from skybus_alerts.settings import AlertSettings
from skybus_alerts.tables import alerts, destinations, messages
from skybus_shared.contracts.alerts import (
    Alert,
    AlertCount,
    AlertDestination,
    AlertDestinations,
    AlertStatus,
    AlertTest,
    DiscardAlerts,
    ListAlerts,
    ListDestinations,
    RetryAlerts,
    SendTestAlert,
)
from skybus_shared.contracts.base import Page, Refusal, new_id, now
from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.runtime.service import Service

_REMOVED = "config.yaml has no such destination now"
_ALERTS = (
    sa.select(
        *(column for column in alerts.c if column is not alerts.c.event),
        *messages.c["tries", "error", "aside_until", "delivered_at"],
        destinations.c.next_at,
        sa.case((destinations.c.failures > 0, destinations.c.error)).label("outage"),
    )
    .outerjoin_from(alerts, messages)
    .outerjoin(destinations, destinations.c.name == alerts.c.destination)
    .order_by(alerts.c.number.desc())
)
_TROUBLES = sa.select(*messages.c["destination", "error", "aside_until"]).where(
    messages.c.delivered_at.is_(None), messages.c.error.is_not(None)
)


class Desk:
    def __init__(self, service: Service, settings: AlertSettings) -> None:
        self._service = service
        self._settings = settings

    async def list_alerts(self, db: AsyncConnection, query: ListAlerts) -> Page[Alert]:
        chosen = _ALERTS.limit(query.limit + 1)
        if query.destination:
            chosen = chosen.where(alerts.c.destination == query.destination)
        if query.message_id:
            chosen = chosen.where(alerts.c.message_id == query.message_id)
        if query.pending:
            chosen = chosen.where(messages.c.delivered_at.is_(None))
        if query.after is not None:
            chosen = chosen.where(alerts.c.number < query.after)
        rules = self._settings.last_good()
        found = [_alert(row, rules) for row in await db.execute(chosen)]
        if query.destination and not found and query.destination not in rules.destinations:
            raise _unknown(query.destination)
        return Page[Alert].cut(found, query.limit, lambda alert: str(alert.number))

    async def list_destinations(
        self, db: AsyncConnection, _: ListDestinations
    ) -> AlertDestinations:
        rules, mistake = self._settings.read()
        pending = await store.pending(db)
        oldest_last = _TROUBLES.order_by(messages.c.aside_until.desc().nulls_last())
        troubles = {row.destination: row for row in await db.execute(oldest_last)}
        # Read second, so that no failure is shown with the pause that came before it.
        states = {row.name: row for row in await db.execute(sa.select(destinations))}
        items = []
        for name in sorted({*rules.destinations, *pending}):
            known, state, trouble = (
                rules.destinations.get(name),
                states.get(name),
                troubles.get(name),
            )
            waits = state.next_at if state else None, trouble.aside_until if trouble else None
            due = max(filter(None, waits), default=None)
            item = AlertDestination(
                name=name,
                channel=known.channel if known else None,
                status="REMOVED" if known is None else "FAILING" if trouble else "OK",
                reason=_REMOVED if known is None else trouble.error if trouble else None,
                pending=pending.get(name, 0),
                next_try_at=due if known and name in pending else None,
                delivered_at=state.delivered_at if state else None,
            )
            items.append(item)
        return AlertDestinations(items=items, config_error=mistake)

    async def send_test(self, query: SendTestAlert) -> Page[AlertTest]:
        rules = self._settings.current()
        if not rules.destinations:
            hint = "Add one under `alerts.destinations` in config.yaml."
            raise Refusal("conflict", "Alerts have no destination.", hint)
        if query.destination and query.destination not in rules.destinations:
            raise _unknown(query.destination)
        summary = "This is a test of Skybus's alerts"
        notice = Notice(new_id(), "test", summary, query.owner, query.workspace, now(), None)

        async def send(name: str) -> AlertTest:
            destination, failure = rules.destinations[name], None
            try:
                await channels.send(Letter(f"msg_{new_id()}", now(), [notice]), destination, rules)
            except Undelivered as error:
                failure = str(error)
            return AlertTest(destination=name, channel=destination.channel, error=failure)

        names = [query.destination] if query.destination else sorted(rules.destinations)
        return Page[AlertTest](items=await asyncio.gather(*map(send, names)))

    async def retry(self, query: RetryAlerts) -> AlertCount:
        if query.destination not in self._settings.last_good().destinations:
            raise _unknown(query.destination)
        async with self._service.transaction() as tx:
            await store.retry_now(tx, [query.destination])
            return AlertCount(count=(await store.pending(tx.db)).get(query.destination, 0))

    async def discard(self, query: DiscardAlerts) -> AlertCount:
        name = query.destination
        async with self._service.transaction() as tx:
            await store.lock_destination(tx.db, name)
            count = (await store.pending(tx.db)).get(name, 0)
            if not count and name not in self._settings.last_good().destinations:
                raise _unknown(name)
            await store.discard(tx.db, name)
            tx.wake(store.DELIVERY, name)
        return AlertCount(count=count)


def _alert(row: sa.Row[*tuple[Any, ...]], rules: Alerts) -> Alert:
    status, reason, due = AlertStatus.DELIVERED, None, None
    if row.delivered_at is None:
        status = AlertStatus.RETRYING if row.error else AlertStatus.WAITING
        reason = row.error or row.outage or "it goes with its destination's next message"
        due = max(filter(None, (row.next_at, row.aside_until)), default=None)
        if row.destination not in rules.destinations:
            reason, due = _REMOVED, None
    shown = {"status": status, "reason": reason, "next_try_at": due, "tries": row.tries or 0}
    return Alert.model_validate({**row._mapping, **shown})


def _unknown(name: str) -> Refusal:
    detail = f"Alerts have no destination named {name}."
    return Refusal("not-found", detail, "`skybus alerts destinations` lists them.")
