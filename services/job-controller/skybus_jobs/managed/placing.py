"""Gets a task the cluster for its next attempt, also while the last one still runs. Pure."""

from datetime import timedelta

from skybus_jobs.deadlines import Choice
from skybus_jobs.managed.racing import Race, work_saved_by
from skybus_jobs.managed.records import Hold, Leaving, Scene, Turn
from skybus_shared import fit
from skybus_shared.contracts.base import new_id
from skybus_shared.contracts.clusters import Cluster, ClusterStatus, cluster_name
from skybus_shared.contracts.managed import ManagedStatus
from skybus_shared.contracts.placement import Steer

MAX_REFUSALS = 10
_FREE_STUMBLES = 3
_LONGEST_PAUSE_SECONDS = 60
_REFUSAL_PAUSE_SECONDS = 10, 900  # At first, and at the longest.


def is_ending(cluster: Cluster) -> bool:
    is_taken = any(node.gone or node.reclaim_at for node in cluster.nodes)
    return is_taken or cluster.wanted is not ClusterStatus.UP


def stumble(turn: Turn, scene: Scene) -> None:
    """What is over as soon as it has begun, time after time, is not tried at full speed."""
    memory = turn.memory
    memory.stumbles += 1
    if memory.stumbles > _FREE_STUMBLES:
        pause = min(2 ** min(memory.stumbles - _FREE_STUMBLES, 10), _LONGEST_PAUSE_SECONDS)
        memory.resume_at = scene.now + timedelta(seconds=pause)


def review_coming(turn: Turn, scene: Scene) -> None:
    """Gives up a cluster that will never run the task, and perhaps the task with it."""
    hold, memory = turn.coming, turn.memory
    if hold is None or (cluster := scene.clusters.get(hold.cluster_id)) is None:
        return
    race = Race.of(turn, scene)
    if cluster.status is ClusterStatus.UP and not hold.up_at:
        hold.up_at, memory.refusals = scene.now, 0
        _note_prices(turn, cluster)
        if race and hold.spot:
            race.saw_spot(available=True)
    if not is_ending(cluster):
        return
    turn.release(hold, "it ended before the job could use it")
    if race and hold.spot:
        race.saw_spot(available=False)
        if cluster.problem and cluster.problem.code == "unsupported":
            memory.has_no_spot = True
            turn.notes.append("No spot machine fits, so it runs on demand")
    elif cluster.problem is None:
        turn.notes.append(f"Cluster {hold.name} ended before it could be used")
        stumble(turn, scene)
    else:
        _refused(
            turn, scene, " ".join(filter(None, (cluster.problem.detail, cluster.problem.hint)))
        )


def _refused(turn: Turn, scene: Scene, why: str) -> None:
    """What fitted once may fit again, as when credentials have been renewed."""
    memory = turn.memory
    memory.refusals += 1
    if turn.attempt is None and not memory.has_run:
        turn.end(ManagedStatus.FAILED_PRECHECKS, why, scene.now)
    elif turn.attempt is None and memory.refusals >= MAX_REFUSALS:
        turn.end(ManagedStatus.FAILED_NO_RESOURCE, why, scene.now)
    else:
        first, longest = _REFUSAL_PAUSE_SECONDS
        pause = min(first * 2 ** min(memory.refusals - 1, 10), longest)
        memory.resume_at = scene.now + timedelta(seconds=pause)
        turn.notes.append(f"Trying again in {pause} seconds, after: {why}")


def _note_prices(turn: Turn, cluster: Cluster) -> None:
    memory, machine = turn.memory, cluster.machine
    if machine and machine.use_spot:
        memory.spot_price = machine.hourly_price
        memory.on_demand_price = machine.on_demand_price or memory.on_demand_price
    elif machine and machine.rented and turn.step.deadline is not None:
        memory.on_demand_price = machine.hourly_price


def secure(turn: Turn, scene: Scene) -> Cluster | str:
    """The next attempt's cluster if it is up, or else what the task waits for."""
    memory, race = turn.memory, Race.of(turn, scene)
    if race:
        turn.look_again(scene.now + race.step)
        if (hold := turn.coming) and hold.spot and not hold.up_at and race.is_pressed:
            turn.release(hold, "the deadline is too near to wait for it")
            _ask(turn, scene, spot=False)
    if turn.coming is None:
        if memory.resume_at and memory.resume_at > scene.now:
            turn.look_again(memory.resume_at)
            return f"trying again at {memory.resume_at:%H:%M:%S} UTC"
        if scene.group.leader not in (None, turn.task.uid):
            return "waiting for the group's first cluster, to be placed near it"
        choice = race and race.choose(Choice.WAIT)
        if choice is Choice.WAIT:
            return "waiting for spot capacity, as its deadline allows"
        _ask(turn, scene, spot=None if choice is None else choice is Choice.SPOT)
    assert turn.coming is not None
    cluster = scene.clusters.get(turn.coming.cluster_id)
    if cluster and cluster.status is ClusterStatus.UP:
        return cluster
    return (cluster and cluster.reason) or "waiting for the provisioner"


def consider_moving(turn: Turn, scene: Scene, cluster: Cluster) -> None:
    """For a healthy attempt. It is stopped only once the cluster to move to is up."""
    race, machine, coming = Race.of(turn, scene), cluster.machine, turn.coming
    if race is None or machine is None or not machine.rented:
        return
    turn.look_again(scene.now + race.step)
    if machine.use_spot:
        race.saw_spot(available=True)
    if coming is None:
        running = Choice.SPOT if machine.use_spot else Choice.ON_DEMAND
        may_go = machine.use_spot or work_saved_by(turn)  # Not for a price, with nothing saved.
        is_due = (turn.memory.resume_at or scene.now) <= scene.now
        if may_go and is_due and race.choose(running) not in (running, Choice.WAIT):
            _ask(turn, scene, spot=not machine.use_spot)
    # A move is seen through. Weighed again, its new machine would be paid for and given back.
    elif coming.spot and (machine.use_spot or not race.can_risk_spot):
        turn.release(coming, "moving to it would no longer pay")
    elif coming.up_at:
        why = "spot capacity is back" if coming.spot else "its deadline needs an on-demand machine"
        turn.memory.leaving = Leaving(outcome="moved", why=why, at=scene.now + race.step)


def _ask(turn: Turn, scene: Scene, *, spot: bool | None) -> None:
    job, cluster_id = scene.job.published, new_id()
    name = cluster_name(turn.task.name or job.name, job.id, cluster_id)
    steer = None if spot is False else _steer(turn, scene)
    hold = Hold(cluster_id=cluster_id, name=name, asked_at=scene.now, spot=spot, steer=steer)
    turn.memory.holds.append(hold)
    turn.memory.resume_at = None
    turn.orders.append(hold)
    if not (spot and turn.memory.try_spot_at):  # Looking for spot again is no news.
        market = {None: "", True: " on spot", False: " on demand"}[spot]
        turn.notes.append(f"Launching cluster {name}{market}")


def _steer(turn: Turn, scene: Scene) -> Steer | None:
    last = turn.task.machine
    if scene.group.steer or last is None:
        return scene.group.steer
    if turn.step.strategy == "FAILOVER":
        return Steer(cloud=last.cloud, region=last.region, towards=True)
    return Steer(cloud=last.cloud, region=last.region, towards=False) if last.use_spot else None


def describe(cluster: Cluster) -> str:
    return cluster.name + (f" ({fit.spell_machine(cluster.machine)})" if cluster.machine else "")
