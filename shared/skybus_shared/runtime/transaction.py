"""One unit of work: a change of state, with the messages and wake-ups that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_shared.contracts.base import Event, Message, new_id
from skybus_shared.runtime import telemetry, wire
from skybus_shared.runtime.prepared import Prepared

_RECEIVE = Prepared(
    "INSERT INTO inbox (id) SELECT unnest(CAST(:ids AS text[])) ON CONFLICT DO NOTHING RETURNING id"
)
# A lease that is only held comes with no delay. Its row is locked and, unless it has been lost,
# neither changed nor returned.
_FINISH = Prepared("""
    WITH sent AS (
        INSERT INTO outbox (id, subject, body, traceparent) SELECT * FROM unnest(
            CAST(:id AS text[]), CAST(:subject AS text[]), CAST(:body AS bytea[]),
            CAST(:traceparent AS text[])
        )
    )
    INSERT INTO leases (kind, key, due_at, traceparent)
    SELECT kind, key, now() + delay * interval '1 second', parent FROM unnest(
        CAST(:kinds AS text[]), CAST(:keys AS text[]), CAST(:delays AS float8[]),
        CAST(:parents AS text[])
    ) AS touched (kind, key, delay, parent)
    ON CONFLICT (kind, key) DO UPDATE SET due_at = least(leases.due_at, excluded.due_at),
        wakes = leases.wakes + 1, traceparent = coalesce(excluded.traceparent, leases.traceparent)
    WHERE excluded.due_at IS NOT NULL OR coalesce(leases.token, '') <> ALL(CAST(:tokens AS text[]))
    RETURNING kind, key, token, holder, wakes
""")
_SENT = "id", "subject", "body", "traceparent"

Work = tuple[str, str]  # A reconciler's kind, and the key of one of its rows.


class Woken(NamedTuple):
    kind: str
    key: str
    delay: float
    holder: str | None
    wakes: int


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
        return {row.id for row in await _RECEIVE.rows(self.db, {"ids": sorted(message_ids)})}

    async def ignore(self, message_id: str) -> None:
        """Drops this message if it has yet to be handled."""
        self.ignored.add(message_id)
        await self.receive([message_id])

    async def finish(self) -> list[Woken]:
        """The last statement before the commit. Raises LeaseLost."""
        # Lease rows are locked last and in order, so that they are part of no deadlock.
        works = sorted({*self.held, *self._wakes})
        if not (works or self.outgoing):
            return []
        wakes = [self._wakes.get(work, (None, None)) for work in works]
        values = {name: [row[name] for row in self.outgoing] for name in _SENT} | {
            "kinds": [kind for kind, _ in works],
            "keys": [key for _, key in works],
            "delays": [delay for delay, _ in wakes],
            "parents": [parent for _, parent in wakes],
            "tokens": list(self.held.values()),
        }
        woken = []
        for kind, key, token, holder, count in await _FINISH.rows(self.db, values):
            if self.held.get((kind, key), token) != token:
                raise LeaseLost
            woken.append(Woken(kind, key, self._wakes[kind, key][0], holder, count))
        return woken
