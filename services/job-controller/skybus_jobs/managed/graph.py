"""A job as a whole: which of its tasks may go, which never will, and how it stands. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from skybus_jobs.managed.records import Group, Stage, Turn
from skybus_shared import fit
from skybus_shared.contracts.clusters import Cluster, ClusterStatus
from skybus_shared.contracts.managed import Blueprint, Counts
from skybus_shared.contracts.managed import ManagedStatus as Status
from skybus_shared.contracts.placement import Steer

_NEVER_RAN = Status.FAILED_PRECHECKS, Status.FAILED_NO_RESOURCE, Status.FAILED_SETUP
_BY_PROMINENCE = Status.RUNNING, Status.RECOVERING, Status.STARTING, Status.CANCELLING


class Tally(NamedTuple):
    """Tasks of one step that stand alike."""

    step: int
    stage: Stage
    status: Status
    is_cancelled: bool
    tasks: int
    recoveries: int = 0
    cost: float = 0
    saved: float | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None


@dataclass
class Gates:
    admit: dict[int, int] = field(default_factory=dict)  # By step: how many more may go.
    cancel: dict[int, str] = field(default_factory=dict)  # By step: why.
    look_at: datetime | None = None


def gates(blueprint: Blueprint, tallies: Sequence[Tally], most: int, now: datetime) -> Gates:
    """`most` is how many tasks may be under way at once."""
    steps, result = blueprint.steps, Gates()
    waiting, going, succeeded, live = Counter[int](), Counter[int](), Counter[int](), set()
    stopped: dict[int, str] = {}
    for tally in tallies:
        if not (tally.status.is_final or tally.is_cancelled):
            live.add(tally.step)
            waiting[tally.step] += tally.tasks * (tally.stage is Stage.WAITING)
        elif tally.status is Status.SUCCEEDED:
            succeeded[tally.step] += tally.tasks
        elif tally.status.is_failure or tally.step not in stopped:
            stopped[tally.step] = "failed" if tally.status.is_failure else "did not finish"
        going[tally.step] += tally.tasks * (tally.stage in (Stage.QUEUED, Stage.ACTIVE))
    room = most - going.total()
    for number, step in enumerate(steps):
        if not waiting[number]:
            continue
        if blocked := [before for before in step.after if before in stopped]:
            name = steps[blocked[0]].name or blocked[0]
            result.cancel[number] = f"skipped, as task {name} {stopped[blocked[0]]}"
        elif all(succeeded[before] == steps[before].copies for before in step.after):
            count = min(waiting[number], room, (step.max_parallel or most) - going[number])
            if count > 0:
                result.admit[number] = count
                room -= count
    if blueprint.kind == "job_group":
        _end_group(blueprint, tallies, live, now, result)
    return result


def _end_group(
    blueprint: Blueprint, tallies: Sequence[Tally], live: set[int], now: datetime, result: Gates
) -> None:
    steps = blueprint.steps
    if unborn := next((tally for tally in tallies if tally.status in _NEVER_RAN), None):
        why = f"task {steps[unborn.step].name} of its group could not start"
        result.cancel, result.admit = dict.fromkeys(live, why), {}
        return
    primaries = [tally for tally in tallies if steps[tally.step].lingers is None]
    if not all(tally.status.is_final for tally in primaries):
        return
    ended_at = max(tally.ended_at or now for tally in primaries)
    went_well = all(tally.status is Status.SUCCEEDED for tally in primaries)
    for number in live:
        due = ended_at + timedelta(seconds=(steps[number].lingers or 0) * went_well)
        if due <= now:
            result.cancel[number] = "the primary tasks of its group have ended"
        else:
            result.look_at = min(due, result.look_at or due)


def counts_of(tallies: Sequence[Tally]) -> Counts:
    found = Counter[str]()
    for tally in tallies:
        status = tally.status
        is_named = status in (Status.PENDING, Status.SUCCEEDED, Status.CANCELLED)
        kind = "failed" if status.is_failure else status.lower() if is_named else "running"
        found.update({kind: tally.tasks, "total": tally.tasks})
    return Counts(**found)


def status_of(blueprint: Blueprint, tallies: Sequence[Tally], *, is_cancelled: bool) -> Status:
    statuses = {tally.status for tally in tallies}
    if not all(status.is_final for status in statuses):
        if is_cancelled:
            return Status.CANCELLING
        has_begun = any(tally.started_at for tally in tallies)
        shown = next((status for status in _BY_PROMINENCE if status in statuses), Status.PENDING)
        if sum(tally.tasks for tally in tallies) > 1 and shown is not Status.RECOVERING:
            return Status.RUNNING if has_begun or shown is Status.CANCELLING else shown
        return shown
    primaries = [tally for tally in tallies if blueprint.steps[tally.step].lingers is None]
    if is_cancelled:
        return Status.CANCELLED
    if all(tally.status is Status.SUCCEEDED for tally in primaries):
        return Status.SUCCEEDED
    failures = (tally.status for tally in (*primaries, *tallies) if tally.status.is_failure)
    return next(failures, Status.CANCELLED)


def group_of(blueprint: Blueprint, turns: Iterable[Turn], clusters: dict[str, Cluster]) -> Group:
    """The task with the most GPUs is the hardest to place, so the others follow it."""
    live = [turn for turn in turns if not (turn.task.status.is_final or turn.task.cancelled)]
    if not (blueprint.connected and live):
        return Group()
    peers, is_complete, steer = {}, True, None
    for turn in live:
        hold = turn.in_use or turn.coming
        cluster = hold and clusters.get(hold.cluster_id)
        if not (
            cluster and cluster.machine and (turn.attempt or cluster.status is ClusterStatus.UP)
        ):
            is_complete = False
            continue
        steer = steer or Steer(
            cloud=cluster.machine.cloud, region=cluster.machine.region, towards=True
        )
        for node in (node for node in cluster.nodes if node.address):
            peers[f"{turn.task.name}-{node.index}.{blueprint.name}"] = node.address or ""
    leader = max(live, key=lambda turn: fit.gpus_asked(turn.step.demand.resources[0]))
    return Group(peers, is_complete, None if steer else leader.task.uid, steer)
