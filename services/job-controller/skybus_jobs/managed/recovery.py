"""What the end of an attempt means for its task: an outcome, or another attempt. Pure."""

from dataclasses import dataclass
from datetime import timedelta

from skybus_jobs import outcomes
from skybus_jobs.managed.records import Leaving, Memory
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.jobs import JobStatus
from skybus_shared.contracts.managed import AttemptOutcome, ManagedStatus, Step

MAX_LOSSES = 10
_AFTER_A_WARNING = "it exited with 0 after a warning, which counts as finished"
_SHUTDOWN = timedelta(minutes=5)  # Scripts may die this long before we see their node taken.


@dataclass(frozen=True)
class Ending:
    outcome: AttemptOutcome
    cause: str | None = None
    exit_code: int | None = None
    in_setup: bool = False
    timed_out: bool = False


def ending_of(
    ranks: list[Progress], step: Step, cluster: Cluster, leaving: Leaving | None
) -> Ending:
    """Every rank has an outcome. A failure in the midst of a preemption is put down to that."""
    may_have_given_up = any(rank.warned and rank.outcome == "succeeded" for rank in ranks)
    ranks = [_as_far_as_known(rank, step) for rank in ranks]
    if all(rank.outcome == "succeeded" for rank in ranks):
        return Ending("succeeded", _AFTER_A_WARNING if may_have_given_up else None, exit_code=0)
    if any(rank.timed_out for rank in ranks):
        return Ending("failed", "it reached its max_duration", timed_out=True)
    if leaving:
        return Ending(leaving.outcome, leaving.why)
    lost = next((r.reason or "a node was lost" for r in ranks if r.outcome == "lost"), None)
    failure = outcomes.first_failure(ranks)
    is_spot = cluster.machine is not None and cluster.machine.use_spot
    if _met_preemption(ranks, cluster):
        if is_spot:
            return Ending("preempted", f"its spot machine in {_place(cluster)} was taken back")
        return Ending("lost", lost or (failure and failure.reason) or cluster.reason)
    if lost or failure is None:
        shut_down = "its cluster was taken down" + f": {cluster.reason}" * bool(cluster.reason)
        return Ending("lost", lost or shut_down)
    in_setup = failure.status is JobStatus.FAILED_SETUP
    return Ending("failed", failure.reason, failure.exit_code, in_setup=in_setup)


def _met_preemption(ranks: list[Progress], cluster: Cluster) -> bool:
    """We may hear of an ending late, together with a preemption that came well after it."""
    if any(rank.warned for rank in ranks):
        return True
    ended_at = max((rank.ended_at for rank in ranks if rank.ended_at), default=None)
    taken = (node.reclaim_at for node in cluster.nodes if node.reclaim_at)
    return any(ended_at is None or moment <= ended_at + _SHUTDOWN for moment in taken)


def _as_far_as_known(rank: Progress, step: Step) -> Progress:
    """A script that had ended stays ended, unless the artifacts that it owes went with its node."""
    owes = step.program.keeping is not None and bool(step.program.keeping.artifacts)
    if rank.outcome != "lost" or rank.phase is not Phase.SAVE or rank.exit_code is None:
        return rank
    if rank.exit_code:
        return rank.model_copy(update={"outcome": "failed", "reason": None})
    return rank if owes else rank.model_copy(update={"outcome": "succeeded"})


def _place(cluster: Cluster) -> str:
    machine = cluster.machine
    return (machine and (machine.zone or machine.region or machine.cloud)) or "its zone"


def settle(ending: Ending, step: Step, memory: Memory, *, saved: bool) -> ManagedStatus | None:
    """The task's outcome, or None if it is to run again. It counts this ending in `memory`."""
    is_fruitless = ending.outcome == "lost" and not saved
    memory.losses = memory.losses + 1 if is_fruitless else 0
    if ending.outcome == "succeeded":
        return ManagedStatus.SUCCEEDED
    if ending.outcome == "failed":
        if ending.exit_code in step.recover_on:
            return None
        if memory.restarts < step.max_restarts and not ending.timed_out:
            memory.restarts += 1
            return None
        return ManagedStatus.FAILED_SETUP if ending.in_setup else ManagedStatus.FAILED
    if step.strategy == "NONE" and ending.outcome != "moved":
        return ManagedStatus.FAILED
    return ManagedStatus.FAILED_CONTROLLER if memory.losses >= MAX_LOSSES else None
