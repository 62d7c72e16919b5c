"""Stores the nodes' curves in batches, and answers from them."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_provisioner.tables import clusters, use_curves
from skybus_provisioner.utilisation import curves
from skybus_provisioner.utilisation.readings import Reading, shares_of
from skybus_shared.contracts.base import now
from skybus_shared.contracts.utilisation import GetUtilisationHistory, Tenure, UtilisationHistory
from skybus_shared.runtime.metric_config import Metrics
from skybus_shared.runtime.service import Service

_NODES_AT_ONCE = 250
_NODES_A_SECOND = 50  # With more nodes, each write carries more samples.
_PAUSE_SECONDS = 5
_NODES_READ = 500
_new = insert(use_curves)
_STORE = _new.on_conflict_do_update(
    index_elements=[use_curves.c.node_id],
    set_={"points": _new.excluded.points, "changed_at": _new.excluded.changed_at},
)
_LOCK = (
    sa.select(*use_curves.c["node_id", "points"])
    .where(use_curves.c.node_id == sa.any_(sa.bindparam("ids", type_=sa.ARRAY(sa.Text))))
    .order_by(use_curves.c.node_id)
    .with_for_update()
)


class _Unstored(NamedTuple):
    cluster_id: str
    points: bytes


class Recorder:
    """A killed process loses only the samples that wait here."""

    def __init__(self, service: Service, rule: Callable[[], Metrics]) -> None:
        self._service = service
        self._rule = rule
        self._unstored: dict[str, _Unstored] = {}  # By node, longest waiting first.
        self._has_work = asyncio.Event()

    def note(self, reading: Reading, since: datetime) -> None:
        if self._rule().keep_days:
            use = reading.use
            point = curves.Point(since.timestamp(), use.time.timestamp(), shares_of([use]))
            self._keep(use.id, _Unstored(reading.cluster_id, curves.pack([point])))

    async def step(self) -> None:
        await self._has_work.wait()
        batch = {
            node: self._unstored.pop(node) for node in [*islice(self._unstored, _NODES_AT_ONCE)]
        }
        if not self._unstored:
            self._has_work.clear()
        try:
            await self._store(batch)
        except Exception:
            newer, self._unstored = self._unstored, batch
            for node, more in newer.items():
                self._keep(node, more)
            self._has_work.set()
            raise
        pause = min(self._rule().sample_seconds, _PAUSE_SECONDS)
        await asyncio.sleep(max(pause, len(batch) / _NODES_A_SECOND))

    async def forget_old(self) -> None:
        oldest = now() - timedelta(days=self._rule().keep_days)
        async with self._service.connection() as db:
            await db.execute(sa.delete(use_curves).where(use_curves.c.changed_at < oldest))

    async def history(self, query: GetUtilisationHistory) -> UtilisationHistory:
        ids = {tenure.cluster_id for tenure in query.tenures}
        latest = (
            sa.select(*use_curves.c["cluster_id", "points"])
            .join(clusters, clusters.c.id == use_curves.c.cluster_id)
            .where(clusters.c.id.in_(ids), clusters.c.workspace == query.workspace)
            .order_by(use_curves.c.changed_at.desc())
        )
        async with self._service.connection() as db:
            rows = (await db.execute(latest.limit(_NODES_READ))).all()
        return await asyncio.to_thread(_history_during, query.tenures, rows)

    def _keep(self, node: str, more: _Unstored) -> None:
        earlier = self._unstored.get(node, more._replace(points=b""))
        self._unstored[node] = more._replace(points=curves.extended(earlier.points, more.points))
        self._has_work.set()

    async def _store(self, batch: dict[str, _Unstored]) -> None:
        async with self._service.transaction() as tx:
            locked = await tx.db.execute(_LOCK, {"ids": list(batch)})
            stored = {row.node_id: row.points for row in locked}
            rows = [
                {
                    "node_id": node,
                    "cluster_id": more.cluster_id,
                    "points": curves.extended(stored.get(node, b""), more.points),
                    "changed_at": now(),
                }
                for node, more in batch.items()
            ]
            await tx.db.execute(_STORE, rows)


def _history_during(
    tenures: Sequence[Tenure], rows: Sequence[tuple[str, bytes]]
) -> UtilisationHistory:
    of_cluster: dict[str, list[curves.Point]] = defaultdict(list)
    for cluster_id, curve in rows:
        of_cluster[cluster_id] += curves.unpack(curve)
    points = []
    for tenure in tenures:
        since = tenure.since.timestamp() if tenure.since else -math.inf
        until = tenure.until.timestamp() if tenure.until else math.inf
        points += curves.clipped(of_cluster[tenure.cluster_id], since, until)
    return curves.history_of(points)
