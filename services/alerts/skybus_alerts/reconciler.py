"""Sends a destination its next message, once its interval or its pause after a failure is over."""

import logging
import random
from datetime import datetime, timedelta

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_alerts import channels, metrics, store
from skybus_alerts.records import Letter, Rejected, Undelivered, Unreachable
from skybus_alerts.settings import AlertSettings
from skybus_shared.contracts.base import now
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

_UNKNOWN_SECONDS = 5


async def deliver(service: Service, settings: AlertSettings, lease: Lease) -> float | None:
    rules, name = settings.last_good(), lease.key
    if (destination := rules.destinations.get(name)) is None:
        # A change of the file wakes it, but not one that is undone before it is noticed.
        async with service.connection() as db:
            return _UNKNOWN_SECONDS if name in await store.pending(db) else None
    async with lease.transaction() as tx:
        state = await store.lock_destination(tx.db, name)
        if state.next_at > now():
            return _seconds_until(state.next_at)
        letter = await store.next_letter(
            tx.db, name, destination.channel, after_retry=state.was_retry
        )
        if not isinstance(letter, Letter):
            return None if letter is None else _seconds_until(letter)
        await store.change_message(tx.db, letter.id, tries=letter.tries + 1)
        await store.change_destination(tx.db, name, was_retry=letter.tries > 0)
    failure = None
    with service.tracing.span("deliver alerts", lease.traceparent):
        try:
            await channels.send(letter, destination, rules)
        except Undelivered as error:
            failure = error
    metrics.count_delivery(destination.channel, failure)
    if failure and (not letter.tries or str(failure) != state.error):
        log.warning("Alerts for %s are not delivered, and will be retried: %s", name, failure)
    async with lease.transaction() as tx:
        await store.lock_destination(tx.db, name)
        if isinstance(failure, Unreachable):
            wait = max(pause(state.failures, rules.max_retry_seconds), failure.retry_after)
            news = {"failures": state.failures + 1, "error": str(failure)}
        else:
            wait = destination.interval
            news = {"failures": 0, "error": failure and str(failure)}
        await store.change_destination(tx.db, name, next_at=_in(wait), **news)
        await _record(tx.db, name, letter, failure, rules.max_retry_seconds)
    return wait


async def _record(
    db: AsyncConnection, name: str, letter: Letter, failure: Undelivered | None, longest: float
) -> None:
    if failure is None:
        await store.change_message(db, letter.id, delivered_at=now(), error=None, aside_until=None)
        await store.change_destination(db, name, delivered_at=now())
    elif isinstance(failure, Rejected):
        await store.change_message(
            db,
            letter.id,
            error=str(failure),
            aside_until=_in(pause(letter.tries, longest)),
            reached=[*letter.reached, *failure.reached],
        )
    else:
        await store.change_message(db, letter.id, error=str(failure), aside_until=None)


def pause(earlier_failures: int, longest: float) -> float:
    return min(2.0 ** min(earlier_failures, 20), longest) * random.uniform(0.8, 1)


def _in(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)


def _seconds_until(moment: datetime) -> float:
    return max((moment - now()).total_seconds(), 0)
