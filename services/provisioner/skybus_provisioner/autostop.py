"""Shuts idle clusters down. While the server is away, their agents do it instead."""

from datetime import timedelta

from skybus_provisioner import lifecycle, store
from skybus_provisioner.editing import Edit, editing
from skybus_provisioner.records import ClusterRecord, NodeRecord
from skybus_shared.contracts.base import Refusal, now
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.jobs import GetJob
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.service import Service

RESYNC_SECONDS = 60
_JOB_ARRIVES_WITHIN = timedelta(hours=1)


def may_fire(cluster: ClusterRecord, nodes: list[NodeRecord]) -> bool:
    """If so, word of a new job or rule that is still on its way to us should be heard first."""
    due = lifecycle.autostop_at(cluster, nodes, has_jobs=False)
    return due is not None and (due <= now() or not all(node.linked for node in nodes))


def apply(edit: Edit, *, has_jobs: bool) -> float | None:
    """Returns the seconds until it should be looked at again."""
    rule = edit.cluster.autostop
    if rule is None or edit.cluster.wanted is not ClusterStatus.UP:
        return None
    due = lifecycle.autostop_at(edit.cluster, edit.nodes, has_jobs=has_jobs)
    if due is None:
        return RESYNC_SECONDS
    if due > now():
        return (due - now()).total_seconds()
    spent = "up" if rule.wait_for == "none" else "idle"
    shut_down(edit, f"autostop, {spent} for {rule.idle_minutes:g} minutes")
    return None


def shut_down(edit: Edit, why: str) -> None:
    rule = edit.cluster.autostop
    is_for_good = edit.cluster.managed_by or (rule and rule.down)
    status = ClusterStatus.TERMINATED if is_for_good else ClusterStatus.STOPPED
    edit.want(status, why, autostop=True)


async def resync_jobs(service: Service, lease: Lease, cluster: ClusterRecord) -> None:
    """Asks about jobs that seem to be open: a lost event must not keep an idle cluster billing."""
    async with service.connection() as db:
        jobs = await store.open_jobs(db, cluster.id)
    for uid, known_since in jobs.items():
        if now() < known_since + timedelta(seconds=RESYNC_SECONDS):
            continue
        query = GetJob(**cluster.ownership(), cluster_name=cluster.name, id=None, uid=uid)
        try:
            ended = (await service.bus.ask(query, patience=0)).status.is_final
        except Refusal as refusal:
            if refusal.problem.code != "job-not-found":
                return
            ended = not cluster.waiters and now() > known_since + _JOB_ARRIVES_WITHIN
        if ended:
            async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
                await store.know_job(tx.db, cluster.id, uid, ended=True)
                edit.mark_active()
