"""A task's life: its attempts, one at a time, and the clusters or seats that they need. Pure.

An attempt starts only when every rank of the one before has an outcome, and a rank gets one only
from its own node, or when its machine is known to be gone. So silence restarts nothing.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from skybus_jobs.managed import placing, recovery
from skybus_jobs.managed.racing import Race, work_saved_by
from skybus_jobs.managed.records import Leaving, Scene, Stage, Turn
from skybus_jobs.managed.recovery import Ending
from skybus_jobs.records import Attempt, Rank
from skybus_shared.contracts.attempts import Notice, Phase
from skybus_shared.contracts.clusters import Cluster, ClusterStatus
from skybus_shared.contracts.managed import ManagedStatus as Status
from skybus_shared.contracts.managed import TaskAttempt

_SOON = timedelta(seconds=60)
_UNDER_WAY = Status.RUNNING, Status.RECOVERING
_PAST = {
    "failed": "failed",
    "cancelled": "was stopped",
    "preempted": "was preempted",
    "lost": "was lost",
    "moved": "was stopped to move",
}
_DOING = {
    Phase.MOUNTS: "mounting buckets",
    Phase.IMAGE: "starting the container",
    Phase.FILES: "copying files",
    Phase.SETUP: "setting up",
    Phase.READY: "waiting for its other nodes or its group",
    Phase.SAVE: "saving its checkpoint and artifacts",
}


def advance(turn: Turn, scene: Scene) -> None:
    task = turn.task
    if not (task.status.is_final or task.cancelled):
        placing.review_coming(turn, scene)
    if turn.attempt and turn.attempt.has_ended:
        _conclude(turn, scene, turn.attempt)
    elif turn.attempt:
        _follow(turn, scene, turn.attempt)
    if turn.attempt is None and not (task.status.is_final or task.cancelled):
        if scene.job.pool_uid:
            _take_seat(turn, scene)
        else:
            _take_cluster(turn, scene)
    if task.status.is_final or task.cancelled:
        _wind_up(turn, scene)
    _forget_gone(turn, scene)


def _take_cluster(turn: Turn, scene: Scene) -> None:
    cluster = placing.secure(turn, scene)
    if isinstance(cluster, str):
        turn.show(_getting_ready(turn), cluster)
    else:
        ranks = [Rank(node_id=node.id, runs=True, gpus=node.gpus) for node in cluster.nodes]
        _start(turn, scene, cluster, ranks)


def _take_seat(turn: Turn, scene: Scene) -> None:
    seat, memory = turn.seat, turn.memory
    if seat and seat.refusal:
        turn.end(Status.FAILED_PRECHECKS, seat.refusal, scene.now)
    elif seat and seat.share:
        _start(turn, scene, scene.clusters[seat.share.cluster_id], seat.share.ranks)
    elif memory.resume_at and memory.resume_at > scene.now:
        turn.look_again(memory.resume_at)
        turn.show(Status.RECOVERING, f"trying again at {memory.resume_at:%H:%M:%S} UTC")
    else:
        turn.asks_seat, turn.task.stage = True, Stage.QUEUED
        turn.show(Status.RECOVERING, f"waiting for a worker of pool {scene.blueprint.pool}")


def _getting_ready(turn: Turn) -> Status:
    return Status.RECOVERING if turn.task.status in _UNDER_WAY else Status.STARTING


def _start(turn: Turn, scene: Scene, cluster: Cluster, ranks: list[Rank]) -> None:
    task, group = turn.task, scene.group
    task.attempts += 1
    task.cluster, task.machine, task.exit_code = cluster.name, cluster.machine, None
    at_once = group.is_complete and (len(ranks) == 1 or not turn.step.program.prepares)
    attempt = Attempt.begin(task.uid, task.attempts, cluster.id, ranks, run_allowed=at_once)
    turn.attempt = attempt.ordered(peers=group.peers)
    turn.memory.attempt_at, turn.memory.has_run, turn.memory.resume_at = scene.now, True, None
    if scene.job.pool_uid:  # A warm worker needs no starting.
        turn.show(Status.RUNNING, None)
        task.started_at = task.started_at or scene.now
    else:
        turn.show(_getting_ready(turn), "being sent to its nodes")
    if task.attempts > 1 or not scene.job.pool_uid:
        turn.notes.append(f"Attempt {task.attempts} starts on {placing.describe(cluster)}")


def _follow(turn: Turn, scene: Scene, attempt: Attempt) -> None:
    task, memory, cluster = turn.task, turn.memory, scene.clusters[attempt.cluster_id]
    ranks = attempt.progress
    _measure(turn, scene, attempt)
    taken_at = min((node.reclaim_at for node in cluster.nodes if node.reclaim_at), default=None)
    is_broken = any(rank.outcome not in (None, "succeeded") for rank in ranks)
    is_doomed = placing.is_ending(cluster) or any(r.warned or r.outcome == "lost" for r in ranks)
    if task.cancelled:
        at = task.cancel_at or scene.now
        memory.leaving = Leaving(outcome="cancelled", why=task.cancelled, at=at)
    elif turn.seat and turn.seat.evict_at and memory.leaving is None:
        why = "a job of higher priority needs its worker"
        memory.leaving = Leaving(outcome="preempted", why=why, at=turn.seat.evict_at)
    elif scene.job.pool_uid or memory.leaving:
        pass
    elif not is_doomed:
        placing.consider_moving(turn, scene, cluster)
    elif turn.step.strategy != "NONE":
        placing.secure(turn, scene)
    notice, leaving = attempt.notice, memory.leaving
    if notice is None and leaving and leaving.at > scene.now:
        notice = Notice(why=f"this attempt will be stopped ({leaving.why})", at=leaving.at)
        turn.notes.append(f"Warning attempt {attempt.epoch} to checkpoint: {leaving.why}")
    elif notice is None and taken_at and taken_at > scene.now:
        notice = Notice(why="a node of this job will be taken away", at=taken_at)
        turn.notes.append(f"Notice for attempt {attempt.epoch}: {cluster.reason}")
    if leaving and leaving.at > scene.now:
        turn.look_again(leaving.at)
    may_run = attempt.is_prepared and scene.group.is_complete and not task.cancelled
    turn.attempt = attempt.ordered(
        run_allowed=attempt.run_allowed or may_run,
        stopping=attempt.stopping or is_broken or bool(leaving and leaving.at <= scene.now),
        notice=notice,
        peers=attempt.peers | scene.group.peers,
    )
    phase = min(rank.phase for rank in ranks)
    reason = cluster.reason or (leaving and f"to be stopped: {leaving.why}") or _DOING.get(phase)
    if any(rank.phase for rank in ranks):
        turn.show(Status.RUNNING, reason)
    elif reason:
        turn.show(task.status, reason)


def _measure(turn: Turn, scene: Scene, attempt: Attempt) -> None:
    task, memory, ranks = turn.task, turn.memory, attempt.progress
    if task.started_at is None and any(rank.phase for rank in ranks):
        task.started_at = _by_node(
            min(_known(r.started_at for r in ranks), default=None), turn, scene
        )
    ran_at = max(_known(rank.ran_at for rank in ranks), default=None)
    if ran_at and (hold := turn.in_use) and memory.attempt_at:
        launch = ((hold.up_at or memory.attempt_at) - hold.asked_at).total_seconds()
        first = min(_known(rank.started_at for rank in ranks), default=ran_at)
        start = launch + (ran_at - first).total_seconds()
        memory.first_start = start if memory.first_start is None else memory.first_start
        memory.longest_start = max(memory.longest_start, start)
    saved_at = max(_known(rank.saved_at for rank in ranks), default=None)
    if saved_at and saved_at != task.checkpoint_at:
        since = max(_known([ran_at, task.checkpoint_at]), default=saved_at)
        memory.longest_gap = max(memory.longest_gap, (saved_at - since).total_seconds())
        task.checkpoint_at = saved_at


def _conclude(turn: Turn, scene: Scene, attempt: Attempt) -> None:
    task, memory, cluster = turn.task, turn.memory, scene.clusters[attempt.cluster_id]
    _measure(turn, scene, attempt)
    leaving = memory.leaving
    if task.cancelled:
        leaving = Leaving(outcome="cancelled", why=task.cancelled, at=scene.now)
    ending = recovery.ending_of(attempt.progress, turn.step, cluster, leaving)
    began = memory.attempt_at or scene.now
    ended_at = max(_by_node(rank.ended_at, turn, scene) for rank in attempt.progress)
    turn.ended = TaskAttempt(
        number=attempt.epoch,
        cluster=cluster.name,
        cluster_id=cluster.id,
        machine=cluster.machine,
        ranks=len(attempt.ranks),
        outcome=ending.outcome,
        cause=ending.cause,
        exit_code=ending.exit_code,
        started_at=began,
        run_started_at=attempt.run_started_between(began, ended_at),
        ended_at=ended_at,
    )
    task.exit_code = ending.exit_code
    memory.spent += (ended_at - began).total_seconds()
    _account(turn, ending, attempt)
    if ending.outcome == "preempted" and (race := Race.of(turn, scene)):
        race.lost_spot()
    if hold := turn.in_use:
        turn.release(hold, f"attempt {attempt.epoch} of its job has ended")
    for rank in attempt.progress:
        if rank.outcome == "lost" and rank.started_at is None and rank.reason:
            turn.refused_by[cluster.id] = rank.reason
    turn.leaves_seat, turn.seat = turn.seat is not None, None
    turn.attempt = memory.leaving = None
    if ending.outcome != "succeeded":
        turn.notes.append(f"Attempt {attempt.epoch} {_PAST[ending.outcome]}: {ending.cause}")
    if task.cancelled:
        return
    saved = any(rank.saves for rank in attempt.progress)
    status = recovery.settle(ending, turn.step, memory, saved=saved)
    limit = turn.step.program.max_seconds
    if status is Status.FAILED_CONTROLLER:
        turn.end(status, f"lost {memory.losses} times in a row: {ending.cause}", ended_at)
    elif status:
        turn.end(status, ending.cause, ended_at)
    elif limit and memory.spent >= limit:
        turn.end(Status.FAILED, "it reached its max_duration", ended_at)
    else:
        task.recoveries += 1
        turn.show(Status.RECOVERING, ending.cause)
        if ended_at - began > _SOON:
            memory.stumbles = 0
        elif ending.outcome in ("failed", "lost"):
            placing.stumble(turn, scene)


def _account(turn: Turn, ending: Ending, attempt: Attempt) -> None:
    """On demand it would have started once, and done no work twice."""
    memory = turn.memory
    if ending.outcome != "succeeded":
        memory.work_saved += work_saved_by(turn)
    elif memory.on_demand_price:
        spans = [r.ended_at - r.ran_at for r in attempt.progress if r.ended_at and r.ran_at]
        last = max(spans, default=timedelta()).total_seconds()
        hours = ((memory.first_start or 0) + memory.work_saved + last) / 3600
        memory.on_demand_cost = hours * memory.on_demand_price * len(attempt.ranks)


def _wind_up(turn: Turn, scene: Scene) -> None:
    """A cluster is given back with its attempt still on it, in case its nodes cannot be reached."""
    task, leaving = turn.task, turn.memory.leaving
    has_grace = turn.attempt is not None and leaving is not None and leaving.at > scene.now
    for hold in turn.memory.holds:
        if not (has_grace and hold is turn.in_use):
            turn.release(hold, task.cancelled or "its job has ended")
    if turn.attempt is None and turn.seat:
        turn.leaves_seat, turn.seat = True, None
    if not task.status.is_final:
        turn.show(Status.CANCELLING, task.cancelled)


def _forget_gone(turn: Turn, scene: Scene) -> None:
    task, memory = turn.task, turn.memory
    for hold in list(memory.holds):
        cluster = scene.clusters.get(hold.cluster_id)
        if not (cluster and hold.released):
            continue
        if cluster.status is ClusterStatus.TERMINATED and hold is not turn.in_use:
            memory.holds.remove(hold)
            turn.forgotten.append(hold.cluster_id)
            task.cost = round(task.cost + cluster.cost, 8)
        elif task.status is Status.CANCELLING and "retrying" in (cluster.reason or ""):
            task.reason = f"cluster {cluster.name} is {cluster.reason}"
    if memory.holds or turn.attempt:
        return
    if task.status is Status.CANCELLING:
        turn.end(Status.CANCELLED, task.cancelled, scene.now)
    if task.status.is_final:
        task.stage = Stage.ENDED
        if memory.on_demand_cost is not None:
            task.saved = round(memory.on_demand_cost - task.cost, 8)


def _by_node(moment: datetime | None, turn: Turn, scene: Scene) -> datetime:
    """We may be hearing of it long after. A node's clock, though, may be wrong."""
    return max(min(moment or scene.now, scene.now), turn.memory.attempt_at or scene.job.begun_at)


def _known(moments: Iterable[datetime | None]) -> list[datetime]:
    return [moment for moment in moments if moment]
