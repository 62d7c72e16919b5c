"""The reconciler's calls to a provider, all nodes at once. An error stays with its node."""

import asyncio
import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta

from skybus_provisioner.lifecycle import Step
from skybus_provisioner.providers import protocol
from skybus_provisioner.providers.protocol import (
    Instance,
    NodeRequest,
    Provider,
    Rejected,
    SupportsSites,
    SupportsStop,
    Throttled,
    Unfinished,
)
from skybus_provisioner.records import ClusterRecord, NodeRecord, Role
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.placement import Machine
from skybus_shared.link.images import Login
from skybus_shared.runtime import telemetry
from skybus_shared.spec import Resources, TaskConfig

log = logging.getLogger(__name__)

# With the names of their spans.
_CALLS = {
    Step.LAUNCH: "create machine",
    Step.START: "start machine",
    Step.STOP: "stop machine",
    Step.TERMINATE: "terminate machine",
    Step.DISCARD: "terminate machine",
}


@dataclass
class Turn:
    """One node in one pass."""

    node: NodeRecord
    step: Step = Step.WAIT
    wanted: ClusterStatus = ClusterStatus.UP  # Of the node, when the step was decided.
    seen: Instance | None = None
    site: str | None = None
    was_accepted: bool = False  # Even if the lookup after the call then failed.
    error: Exception | None = None
    settles_at: datetime | None = None  # Set by a call that may have made a machine.


def longest_unseen(provider: Provider) -> timedelta:
    """How long a machine may go unfound, counted from the start of a call that we may die in."""
    lag = provider.settle_seconds
    return timedelta(seconds=lag + provider.call_seconds if lag else 0)


async def look(provider: Provider, machine: Machine, turns: list[Turn]) -> None:
    async def look_at(turn: Turn) -> None:
        try:
            with _span("find machine", machine, turn.node):
                async with asyncio.timeout(provider.call_seconds):
                    turn.seen = await provider.find(turn.node.ref(machine))
        except Exception as error:
            turn.error = error

    await asyncio.gather(*(look_at(turn) for turn in turns if turn.node.called_at))


def request_for(cluster: ClusterRecord, node: NodeRecord, installation: str) -> NodeRequest:
    assert cluster.machine is not None
    tags = {
        protocol.INSTALLATION_TAG: installation,
        protocol.WORKSPACE_TAG: cluster.workspace,
        protocol.OWNER_TAG: cluster.owner,
        protocol.CLUSTER_TAG: cluster.name,
    }
    return NodeRequest(
        **dict(node.ref(cluster.machine)),
        index=node.index,
        machine=cluster.machine,
        tags=tags,
        resources=cluster.resources or Resources(),
        config=cluster.demand.config or TaskConfig(),
        cluster_id=cluster.id,
        num_nodes=cluster.demand.num_nodes,
        mounts_buckets=cluster.demand.mounts_buckets,
        volumes=cluster.volumes,
        clone_of=cluster.clone_of,
    )


async def choose_sites(
    provider: Provider,
    cluster: ClusterRecord,
    nodes: list[NodeRecord],
    installation: str,
    turns: list[Turn],
) -> None:
    """For the nodes that are about to be launched."""
    if not (turns and isinstance(provider, SupportsSites)):
        return
    others = (node for node in nodes if node.role is not Role.RETIRED and node.called_at)
    taken = [node.site for node in others if node.site]
    requests = [request_for(cluster, turn.node, installation) for turn in turns]
    try:
        with telemetry.span("choose hosts"):
            async with asyncio.timeout(provider.call_seconds):
                sites = await provider.choose_sites(requests, taken)
    except Exception as error:  # Nothing has been made, so whatever went wrong is a refusal.
        refusal = Rejected(str(error) or "there was no answer", scope="region")
        for turn in turns:
            turn.error = error if isinstance(error, Rejected | Throttled) else refusal
    else:
        for turn, site in zip(turns, sites, strict=True):
            turn.site = site


async def act(
    provider: Provider,
    cluster: ClusterRecord,
    installation: str,
    turns: list[Turn],
    login: Login | None,
) -> None:
    group = [turn.node.id for turn in turns if turn.step is Step.LAUNCH]

    async def act_on(turn: Turn) -> None:
        request = request_for(cluster, turn.node, installation)
        if turn.step is Step.LAUNCH:
            request = request.model_copy(update={"group": group, "login": login})
        try:
            with _span(_CALLS[turn.step], request.machine, turn.node):
                async with asyncio.timeout(provider.call_seconds):
                    made = await _perform(provider, turn.step, request)
                    turn.was_accepted = True
                    # A call that was accepted is not yet a machine that has ended.
                    if turn.step is not Step.DISCARD:
                        turn.seen = made or await provider.find(request)
        except Exception as error:
            if not isinstance(error, Unfinished):
                log.warning("%s of node %s failed: %r", turn.step.name, request.key, error)
            turn.error = error
        if turn.step in (Step.LAUNCH, Step.START):
            turn.settles_at = now() + timedelta(seconds=provider.settle_seconds)

    await asyncio.gather(*(act_on(turn) for turn in turns if turn.step in _CALLS))


def _span(name: str, machine: Machine, node: NodeRecord) -> AbstractContextManager[object]:
    place = "/".join(filter(None, (machine.cloud, machine.region, machine.zone)))
    return telemetry.span(name, {"node": node.index, "infra": place})


async def _perform(provider: Provider, step: Step, request: NodeRequest) -> Instance | None:
    if step is Step.LAUNCH:
        return await provider.launch(request)
    if step in (Step.TERMINATE, Step.DISCARD):
        await provider.terminate(request)
    elif not isinstance(provider, SupportsStop):
        raise Rejected(f"machines on {request.machine.cloud} cannot be stopped or started")
    elif step is Step.START:
        return await provider.start(request)
    else:
        await provider.stop(request)
    return None
