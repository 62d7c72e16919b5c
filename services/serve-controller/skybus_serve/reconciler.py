"""Holds a service's lease for as long as it exists: it probes, hears its traffic, and acts."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from time import monotonic

import sqlalchemy as sa
from nats.aio.msg import Msg

from skybus_serve import (
    autoscaling,
    handlers,
    hearing,
    history,
    history_store,
    metrics,
    orders,
    passing,
    store,
    updating,
)
from skybus_serve.probing import Probes
from skybus_serve.records import Record, Scene, Turn, Waiter
from skybus_serve.routes import Report, reports_of
from skybus_serve.tables import replicas
from skybus_shared.contracts.base import Refusal, now
from skybus_shared.contracts.clusters import Cluster, GetCluster
from skybus_shared.contracts.jobs import GetJob, Job
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.contracts.serving import ServiceStatus
from skybus_shared.runtime import telemetry, wire
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction
from skybus_shared.runtime.waiting import Pace, through_outages, woken

_RESYNC_SECONDS = 60
_BREAK = timedelta(seconds=2 * _RESYNC_SECONDS)  # With no pass for this long, we were not looking.
_ENDPOINT_PATIENCE = timedelta(seconds=20)


async def reconcile(service: Service, config: LiveFile[Config], lease: Lease) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            await _ServiceReconciler(service, config, lease, group).run()
    except* Exception as errors:
        raise errors.exceptions[0] from None


class _ServiceReconciler:
    def __init__(
        self, service: Service, config: LiveFile[Config], lease: Lease, group: asyncio.TaskGroup
    ) -> None:
        self._service, self._lease, self._group = service, lease, group
        self._probes = Probes(service.bus, config, group, lease.woken.set)
        self._balancers = hearing.Balancers(service)
        self._record: Record | None = None
        self._since = self._passed_at = now()
        self._wished: int | None = None
        self._resync_at = monotonic() + _RESYNC_SECONDS
        self._traceparent: str | None = None  # Of the last pass.
        self._asking: asyncio.Task[None] | None = None

    async def run(self) -> None:
        pace = Pace(per_second=20)
        async with self._service.bus.listening(reports_of(self._lease.key), self._hear):
            while turn := await through_outages(self._pass):
                self._lease.failures, self._record = 0, turn.record
                self._probes.follow(turn.record)
                await self._wait(turn)
                if turn.record.published.status is ServiceStatus.TERMINATED:
                    break
                await pace.turn(self._balancers.notes)
        self._probes.stop()

    async def _wait(self, turn: Turn) -> None:
        """Until another pass is due. Meanwhile the route is pushed until all have it."""
        assert turn.state.route is not None
        while True:
            if self._balancers.seconds_to_next_loss() <= 0:
                return  # A replica may have been waiting only for that one to let it go.
            is_routed = await self._balancers.push(turn.state.route, self._traceparent)
            left = self._resync_at - monotonic()
            if turn.look_at:
                left = min(left, (turn.look_at - now()).total_seconds())
            if turn.state.is_removed and not turn.state.members:
                return
            pause = left if is_routed else min(left, hearing.AGAIN_SECONDS)
            pause = min(pause, self._balancers.seconds_to_next_loss())
            if await woken(self._lease.woken, max(pause, 0)) or pause == left:
                return

    async def _hear(self, raw: Msg) -> None:
        report = wire.decode(Report, raw.data)
        last = self._balancers.hear(report)
        for number in report.troubled:
            self._probes.urge(number)
        if self._record and self._is_news(self._record, report, last):
            self._lease.woken.set()

    def _is_news(self, record: Record, report: Report, last: Report | None) -> bool:
        state, reports = record.state, self._balancers.reports()
        if last is None or report.notes or report.version < last.version:
            return True
        if any(getattr(report, key) != getattr(last, key) for key in ("endpoint", "error")):
            return True
        if any(member.departure and not member.departure.is_released for member in state.members):
            return True
        if autoscaling.wished_size(state, record.current.scaling, reports, now()) != self._wished:
            return True
        if (now() - self._passed_at).total_seconds() < history.COUNT_SECONDS:
            return False
        has_changed = autoscaling.total(reports) != record.published.traffic
        return has_changed or history.has_news(state, reports)

    async def _pass(self) -> Turn | None:
        await self._service.catch_up_if_late()
        resync, notes = monotonic() >= self._resync_at, self._balancers.notes[:]
        async with self._lease.transaction() as tx:
            if (record := await store.lock(tx.db, uid=self._lease.key)) is None:
                return None
            with self._service.tracing.span("reconcile service", record.state.traceparent):
                self._traceparent = telemetry.traceparent()
                turn = await self._advance(tx, record, notes, resync=resync)
        self._passed_at, self._balancers.notes = now(), self._balancers.notes[len(notes) :]
        if resync:
            self._resync_at = monotonic() + _RESYNC_SECONDS
            if self._asking is None or self._asking.done():
                self._asking = self._group.create_task(self._ask_about(turn))
        return turn

    async def _advance(
        self, tx: Transaction, record: Record, notes: list[str], *, resync: bool
    ) -> Turn:
        state, uid, reports = record.state, self._lease.key, self._balancers.reports()
        self._since = now() if now() - self._passed_at > _BREAK else self._since
        clusters, jobs = await store.news(tx.db, uid)
        await _heed_endpoint(tx, record, reports)
        scene = Scene(now(), self._since, clusters, jobs, dict(self._probes.health), reports)
        members = list(state.members)
        turn = passing.advance(record, scene)
        metrics.note_replicas(tx, members, scene.now)
        self._wished = autoscaling.wished_size(state, record.current.scaling, reports, scene.now)
        await _order(tx, turn, again=resync)
        await store.note(tx, uid, turn.notes)
        await store.note(tx, uid, notes, "load-balancer")
        await store.drop_revisions(tx, record, updating.outdated(turn))
        answered = [
            (w, warnings) for w in state.waiters if (warnings := _verdict(turn, w)) is not None
        ]
        state.waiters = [w for w in state.waiters if all(w is not done for done, _ in answered)]
        if not (state.is_updating or any(not member.is_ready for member in state.members)):
            state.traceparent = None
        price = sum(
            clusters[m.cluster_id].hourly_price for m in state.members if m.cluster_id in clusters
        )
        before, spells = record.published, history.count(state, scene)
        await store.save(
            tx, record, hourly_price=round(price, 6), traffic=autoscaling.total(reports)
        )
        await history_store.add(tx.db, spells, before, record.published, scene.now)
        for waiter, warnings in answered:
            news = {"model_service": record.published, "warnings": warnings}
            tx.send(AnswerRequest.to(waiter, waiter.request_id, done=True, **news))
        if record.published.status is ServiceStatus.TERMINATED:
            await store.remove(tx, record)
        return turn

    async def _ask_about(self, turn: Turn) -> None:
        """In case an event was lost."""
        asker, ask = turn.record.published.ownership(), partial(self._service.bus.ask, patience=0)
        for member in turn.state.members:
            with suppress(Refusal):
                key = member.cluster_id
                cluster = await ask(GetCluster(**asker, name="", id=key))
                await self._learn(cluster, turn.scene.clusters.get(key))
                if member.submitted_at:
                    job = await ask(GetJob(**asker, cluster_name="", id=None, uid=member.job_uid))
                    await self._learn(job, turn.scene.jobs.get(key))

    async def _learn(self, news: Cluster | Job, known: Cluster | Job | None) -> None:
        async def keep_it() -> None:
            async with self._lease.transaction() as tx:
                if await store.know(tx.db, news):
                    tx.wake(self._lease.kind, self._lease.key)

        if known is None or news.version > known.version:
            await through_outages(keep_it)


async def _heed_endpoint(tx: Transaction, record: Record, reports: list[Report]) -> None:
    """A port that another program has is given up for the next, unless clients know it."""
    state, asked = record.state, record.current.balancing.port
    if not reports:
        return
    is_taken = state.port is not None and any(each.taken_port == state.port for each in reports)
    # What answers on a port that we cannot have is not to be sent anybody's token.
    last = None if is_taken else state.endpoint
    state.endpoint = next((each.endpoint for each in reports if each.endpoint), last)
    state.is_port_known |= state.endpoint is not None
    if state.port and is_taken and not (asked or state.is_port_known):
        with suppress(Refusal):
            state.port = handlers.free_port(state.port + 1, await store.taken_ports(tx.db))
    errors = (each.error for each in reports if each.taken_port in (None, state.port))
    state.endpoint_error = next(filter(None, errors), None)
    state.metrics_url = reports[0].metrics_url


async def _order(tx: Transaction, turn: Turn, *, again: bool) -> None:
    """With `again`, whatever has had no effect is sent once more, in case it was lost."""
    record, scene, ordered, submitted = turn.record, turn.scene, turn.orders, turn.submissions
    if again:
        released = [m for m in turn.state.members if m.departure and m.departure.is_released]
        staying = [m for m in turn.state.members if not m.departure]
        ordered = [*released, *(m for m in staying if m.cluster_id not in scene.clusters)]
        submitted = [m for m in staying if m.submitted_at and m.cluster_id not in scene.jobs]
    uid, new = record.published.uid, [m for m in turn.orders if m.created_at == scene.now]
    if rows := [{"cluster_id": member.cluster_id, "service_uid": uid} for member in new]:
        await tx.db.execute(sa.insert(replicas), rows)
    if turn.forgotten:
        await tx.db.execute(sa.delete(replicas).where(replicas.c.cluster_id.in_(turn.forgotten)))
    for member in ordered:
        tx.send(orders.for_cluster(record, member))
    for member in submitted:
        tx.send(orders.for_job(record, member, scene.clusters[member.cluster_id]))


def _verdict(turn: Turn, waiter: Waiter) -> list[str] | None:
    """The warnings to answer a request with, once it can be answered."""
    state = turn.state
    if waiter.awaits != "endpoint":
        return None if any(waiter.awaits in ("end", m.id) for m in state.members) else []
    if state.endpoint or state.is_removed:
        return []
    give_up_at: datetime = waiter.since + _ENDPOINT_PATIENCE
    if state.endpoint_error or turn.has_come(give_up_at):
        cause = state.endpoint_error or "no load balancer has answered"
        return [f"It has no endpoint yet: {cause}."]
    return None
