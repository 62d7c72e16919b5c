"""Removes what providers made for a cluster besides machines, once it has no use for that."""

import asyncio
from collections.abc import Sequence

from skybus_provisioner import lifecycle, store
from skybus_provisioner.editing import Edit, editing
from skybus_provisioner.providers.protocol import Provider, SupportsGroundwork, Unfinished
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import ClusterRecord, Groundwork, NodeRecord
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.runtime.leases import Lease, Retry
from skybus_shared.runtime.service import Service

_AGAIN_SECONDS = 300  # For a cluster that is at work somewhere else.


def remember(edit: Edit, provider: Provider, node: NodeRecord) -> None:
    cluster, machine = edit.cluster, edit.cluster.machine
    if machine and isinstance(provider, SupportsGroundwork):
        note = provider.groundwork_of(node.ref(machine))
        work = Groundwork(
            cloud=machine.cloud, region=machine.region, note=note, account=cluster.account
        )
        if work not in cluster.groundwork:
            cluster.groundwork = [*cluster.groundwork, work]


def unused(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> list[Groundwork]:
    """It is kept during failover, whose next try may need the same."""
    if cluster.wanted is Status.TERMINATED:
        return cluster.groundwork if all(node.is_cleared for node in nodes) else []
    if cluster.status is not Status.UP or cluster.machine is None:
        return []
    here = cluster.machine.cloud, cluster.machine.region
    return [work for work in cluster.groundwork if (work.cloud, work.region) != here]


async def clear(service: Service, providers: Providers, lease: Lease) -> float | None:
    """Returns the seconds until the rest should be tried again."""
    async with service.connection() as db:
        before, nodes = await store.load(db, lease.key)
    due, is_final = unused(before, nodes), before.wanted is Status.TERMINATED
    errors = {work: await _clear_one(providers, before, work, is_final=is_final) for work in due}
    waits = [error for error in errors.values() if isinstance(error, Unfinished)]
    async with lease.transaction() as tx, editing(tx, lease.key) as edit:
        cluster = edit.cluster
        failures = {
            work: f"clearing {work.cloud}/{work.region}: {str(error) or 'there was no answer'}"
            for work, error in errors.items()
            if lifecycle.is_failure(cluster, error, now())
        }
        trouble = next(iter(failures.values()), None)
        done = {work for work, error in errors.items() if error is None}
        if cluster.effort.purge and trouble:
            edit.note(f"Gave up {trouble}")
            done, trouble = done | failures.keys(), None
        cluster.groundwork = [work for work in cluster.groundwork if work not in done]
        if trouble and trouble != cluster.trouble:
            edit.note(f"Trouble {trouble}")
        if cluster.wanted is Status.TERMINATED:
            edit.wait_for(str(waits[0]) if waits else None)
            cluster.trouble = trouble
            if trouble:
                _answer_failed_launches(cluster)
    if trouble and cluster.wanted is Status.TERMINATED:
        raise Retry(trouble)
    return min((wait.retry_after for wait in waits), default=_AGAIN_SECONDS if trouble else None)


def _answer_failed_launches(cluster: ClusterRecord) -> None:
    """Nothing is billing, and what refused the launch may well refuse this for good too."""
    cluster.waiters = [
        waiter.model_copy(update={"status": cluster.status}) if waiter.problem else waiter
        for waiter in cluster.waiters
    ]


async def _clear_one(
    providers: Providers, cluster: ClusterRecord, work: Groundwork, *, is_final: bool
) -> Exception | None:
    try:
        provider = await providers.holding(work.cloud, cluster.tenant, work.account)
        if isinstance(provider, SupportsGroundwork):
            async with asyncio.timeout(provider.call_seconds):
                await provider.clear_groundwork(work.note, is_final=is_final)
    except Exception as error:
        return error
    return None
