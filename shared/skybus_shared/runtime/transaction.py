"""One unit of work: a change of state, with the messages and wake-ups that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_shared.contracts.base import Event, Message, new_id
from skybus_shared.runtime import telemetry, wire
from skybus_shared.runtime.tables import inbox, leases, outbox

_SEND = sa.insert(outbox)
_RECEIVE = sa.text(
    "INSERT INTO inbox (id) SELECT unnest(CAST(:ids AS text[])) ON CONFLICT DO NOTHING RETURNING id"
).columns(inbox.c.id)
_new_wake = insert(leases).values(due_at=sa.func.now() + sa.bindparam("delay", type_=sa.Interval))
_WAKE = _new_wake.on_conflict_do_update(
    index_elements=[leases.c.kind, leases.c.key],
    set_={
        "due_at": sa.func.least(leases.c.due_at, _new_wake.excluded.due_at),
        "wakes": leases.c.wakes + 1,
        "traceparent": sa.func.coalesce(_new_wake.excluded.traceparent, leases.c.traceparent),
    },
).returning(leases.c.holder)
_HOLD = (
    sa.select(leases.c.key)
    .filter_by(kind=sa.bindparam("kind"), key=sa.bindparam("key"), token=sa.bindparam("token"))
    .with_for_update()
)

Work = tuple[str, str]  # A reconciler's kind, and the key of one of its rows.


class LeaseLost(Exception):
    """Another process has taken over this work. Nothing was committed."""


@dataclass
class Transaction:
    """Nothing here takes effect unless the whole transaction commits."""

    db: AsyncConnection
    held: dict[Work, str] = field(default_factory=dict)  # The tokens that must still be ours.
    outgoing: list[dict[str, Any]] = field(default_factory=list)
    signals: set[tuple[str, str]] = field(default_factory=set)
    after_commit: list[Callable[[], None]] = field(default_factory=list)  # For metrics.
    ignored: set[str] = field(default_factory=set)
    _bundles: dict[tuple[str, str | None], dict[str, Any]] = field(default_factory=dict)
    _wakes: dict[Work, tuple[float, str | None]] = field(default_factory=dict)

    def send(
        self, message: Message, *, message_id: str | None = None, traceparent: str | None = None
    ) -> None:
        """The message joins the current trace, or the saved one that it belongs to."""
        subject, body = message.bus_subject(), wire.encode(message)
        traceparent = traceparent or telemetry.traceparent()
        bundle = self._bundles.get((subject, traceparent))
        if bundle and len(bundle["body"]) + len(body) < wire.MAX_BUNDLE_BYTES and body[:1] == b"{":
            bundle["body"] += b"\n" + body
            return
        own_id = message.id if isinstance(message, Event) else message_id or new_id()
        row = {"id": own_id, "subject": subject, "body": body, "traceparent": traceparent}
        self.outgoing.append(row)
        if message.bundled and body[:1] == b"{":
            self._bundles[subject, traceparent] = row

    def wake(self, kind: str, key: str, *, delay: float = 0) -> None:
        """Has the reconciler of this kind look at the key, after the delay at the latest."""
        sooner, parent = self._wakes.get((kind, key), (delay, None))
        self._wakes[kind, key] = (min(sooner, delay), telemetry.traceparent() or parent)

    def signal(self, topic: str, key: str) -> None:
        self.signals.add((topic, key))

    async def receive(self, message_ids: list[str]) -> set[str]:
        """Records the ids in the inbox, and returns those that are new."""
        if not message_ids:
            return set()
        return set(await self.db.scalars(_RECEIVE, {"ids": sorted(message_ids)}))

    async def ignore(self, message_id: str) -> None:
        """Drops this message if it has yet to be handled."""
        self.ignored.add(message_id)
        await self.receive([message_id])

    async def finish(self) -> dict[Work, str | None]:
        """The last statements before the commit. Returns who holds each lease that was woken."""
        if self.outgoing:
            await self.db.execute(_SEND, self.outgoing)
        holders: dict[Work, str | None] = {}
        # Lease rows are locked last and in order, so that they are part of no deadlock.
        for work in sorted({*self.held, *self._wakes}):
            row: dict[str, Any] = {"kind": work[0], "key": work[1]}
            token = self.held.get(work)
            if token and not await self.db.scalar(_HOLD, {**row, "token": token}):
                raise LeaseLost
            if work in self._wakes:
                delay, parent = self._wakes[work]
                row |= {"delay": timedelta(seconds=delay), "traceparent": parent}
                holders[work] = await self.db.scalar(_WAKE, row)
        return holders
