"""Opens and closes a node's usage intervals, at its provider's own times where it gives them."""

import asyncio
import logging
from datetime import datetime
from typing import Literal

from skybus_provisioner import history
from skybus_provisioner.editing import Edit
from skybus_provisioner.lifecycle import Step
from skybus_provisioner.machines import Turn
from skybus_provisioner.providers.protocol import Ending, Provider, SupportsEndings, Throttled
from skybus_provisioner.records import NodeRecord, NodeState
from skybus_shared.contracts.base import new_id, now
from skybus_shared.contracts.inventory import EndedBy, Usage
from skybus_shared.contracts.placement import Machine
from skybus_shared.money import exact

log = logging.getLogger(__name__)
Endings = dict[str, Ending | None]  # By node.


async def ask_for_endings(provider: Provider, machine: Machine, turns: list[Turn]) -> Endings:
    """Of the machines that have just been found gone."""
    endings: Endings = {}

    async def ask(source: SupportsEndings, turn: Turn) -> None:
        try:
            async with asyncio.timeout(provider.call_seconds):
                endings[turn.node.id] = await source.ending(turn.node.ref(machine))
        except Throttled as error:
            turn.error = error
        except Exception as error:  # A better time is not worth holding up a recovery for.
            log.warning(
                "Node %s is costed until now, as its end is unknown: %r", turn.node.id, error
            )

    if isinstance(provider, SupportsEndings):
        await asyncio.gather(*(ask(provider, turn) for turn in turns if _is_newly_gone(turn)))
    return endings


def _is_newly_gone(turn: Turn) -> bool:
    may_have_run = turn.node.called_at is not None and turn.node.state is not NodeState.GONE
    is_missing = turn.seen is None and turn.error is None
    return may_have_run and is_missing and turn.step in (Step.OBSERVE, Step.TERMINATE)


async def runs(edit: Edit, node: NodeRecord, instance_id: str, since: datetime) -> None:
    since = await close(edit, node, since, "start")
    node.usage_id = await _open(edit, node, "running", instance_id, since)


async def rests(edit: Edit, node: NodeRecord, instance_id: str, since: datetime) -> None:
    since = await close(edit, node, since, "stop")
    node.rest_id = await _open(edit, node, "stopped", instance_id, since)


async def close(edit: Edit, node: NodeRecord, moment: datetime, cause: EndedBy) -> datetime:
    """Returns when the open interval ended, so that the next cannot overlap it."""
    moment = min(moment, now())
    if usage_id := node.usage_id or node.rest_id:
        ended = await history.end_usage(edit.tx, usage_id, moment, cause)
        moment = max(moment, ended.started_at)
        if node.usage_id:
            seconds = (moment - ended.started_at).total_seconds()
            edit.cluster.cost += seconds * ended.machine.hourly_price / 3600
    node.usage_id = node.rest_id = None
    return moment


async def _open(
    edit: Edit,
    node: NodeRecord,
    state: Literal["running", "stopped"],
    instance_id: str,
    since: datetime,
) -> str:
    cluster, machine = edit.cluster, edit.cluster.machine
    assert machine is not None
    machine_price = exact(machine.hourly_price if state == "running" else 0)
    interval = Usage(
        **cluster.ownership(),
        id=new_id(),
        state=state,
        cluster_id=cluster.id,
        cluster=cluster.name,
        managed_by=cluster.managed_by,
        job_name=cluster.job_name,
        labels=cluster.resources.labels if cluster.resources else {},
        node_id=node.id,
        node_index=node.index,
        instance_id=instance_id,
        machine=machine,
        hourly_price=machine_price + exact(machine.disk_hourly_price),
        started_at=since,
    )
    await history.begin_usage(edit.tx, interval)
    edit.moves_budgets |= interval.hourly_price > 0
    return interval.id
