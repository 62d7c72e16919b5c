"""What follows a failed try: the next place, a pause, or the end of the launch."""

from datetime import timedelta

from skybus_provisioner import lifecycle, metrics
from skybus_provisioner.editing import Edit
from skybus_provisioner.lifecycle import Setback
from skybus_provisioner.records import ClusterRecord, NodeRecord, Ports, Role
from skybus_shared import fit
from skybus_shared.contracts.base import Owned, Problem, now
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.placement import CapacityEvent, Machine, Shortage, UsePlan
from skybus_shared.runtime.config import Config

MAX_TRIES = 100  # In one round.
MAX_FAILURES = 3  # Of the kind that may have cost money, and may have nothing to do with the place.
_LONGEST_PAUSE = 10  # Times the first.
_ROLLBACK_WAIT = timedelta(minutes=10)
_SHORTAGES = ("capacity", "quota")


def try_place(edit: Edit, plan: UsePlan, machine: Machine) -> None:
    cluster = edit.cluster
    cluster.machine, count = machine, cluster.demand.num_nodes
    cluster.resources, cluster.ports = plan.resources, Ports()
    for index in range(count):
        edit.add_node(index, Role.MEMBER)
    edit.begin_try("launch", count)
    for note in plan.notes:
        edit.note(note)
    edit.note(f"Launching {_nodes(count)} on {fit.spell_machine(machine)}{_price(machine, count)}")
    ignored = fit.unheeded(plan.resources, machine, cluster.demand.config) if plan.resources else []
    edit.warn_all(*ignored)
    if not (cluster.effort.tried or cluster.effort.rounds):
        edit.time("plan", cluster.created_at)


def no_place(edit: Edit, plan: UsePlan, problem: Problem, config: Config) -> None:
    effort, tried = edit.cluster.effort, edit.cluster.effort.tried
    if plan.may_free_up and not effort.looks_again:
        edit.change_effort(looks_again=True, question=effort.question + 1)
        edit.wake()
        return
    if edit.cluster.managed_by and not (tried or plan.may_free_up):
        problem = problem.model_copy(update={"code": "unsupported"})  # Waiting would not help.
    may_mend = plan.may_free_up or any(shortage.kind != "rejection" for shortage in tried)
    _end_round(edit, _all_failed(edit.cluster) if tried else problem, config, may_mend=may_mend)


def fail_try(
    edit: Edit, trial: list[NodeRecord], setback: Setback, obtained: int, config: Config
) -> None:
    """Whatever the try did get is given back."""
    cluster, machine = edit.cluster, edit.cluster.machine
    assert machine is not None
    shortage = Shortage(**setback._asdict(), machine=machine, nodes=obtained + 1)
    edit.end_try(setback.kind, setback.reason)
    edit.note(f"Failed on {fit.spell_place(machine)}: {setback.reason}")
    edit.tx.after_commit.append(metrics.FAILOVERS.labels(machine.cloud, setback.kind).inc)
    cluster.deadline = cluster.trouble = None
    if machine.rented and setback.kind in _SHORTAGES:
        announce(edit, "refused", shortage)
    if not cluster.was_up:
        edit.retire(trial)
        cluster.deadline = now() + _ROLLBACK_WAIT
        edit.change_effort(tried=[*cluster.effort.tried, shortage])
        return
    # A cluster that has been up holds its user's files, so it never moves.
    is_resize = trial[0].role is Role.JOINING
    doing = f"grow {cluster.name} to {cluster.demand.num_nodes} nodes" if is_resize else None
    problem = Problem(
        code="no-capacity" if setback.kind in _SHORTAGES else "provider-failed",
        detail=f"Could not {doing or f'start {cluster.name}'}: {setback.reason}.",
        hint=_hint(cluster, may_mend=setback.kind != "rejection"),
    )
    if cluster.effort.retry_until_up and setback.kind != "rejection":
        edit.retire(trial if is_resize else [])
        edit.change_effort(resting=not is_resize)
        _pause(edit, setback.reason, config)
    else:
        refuse(edit, problem)


def refuse(edit: Edit, problem: Problem) -> None:
    """Fails the resize that is under way, or else the launch or start."""
    if not lifecycle.with_role(edit.nodes, Role.JOINING):
        edit.give_up(problem)
        return
    edit.call_off(None)
    waiters, failed = edit.cluster.waiters, {"problem": problem}
    edit.cluster.waiters = [w.model_copy(update=failed) if w.resizes else w for w in waiters]


def carry_on(edit: Edit, config: Config) -> None:
    """Begins the next try, once the last one has been cleared away and any pause is over."""
    cluster, effort = edit.cluster, edit.cluster.effort
    if cluster.wanted is not Status.UP:
        return
    if effort.resting and not cluster.waiters:
        edit.want(Status.STOPPED, "the request to start it has ended")
        return
    is_growing = cluster.was_up and len(edit.members) < cluster.demand.num_nodes
    if is_growing and not any(waiter.resizes for waiter in cluster.waiters):
        _stop_growing(edit)
        return
    if any(node.role is Role.RETIRED and not node.is_cleared for node in edit.nodes):
        _give_up_if_stuck(edit)
        return
    if effort.retry_at and now() < effort.retry_at:
        return
    edit.change_effort(retry_at=None, why_waiting=None, resting=False)
    have = len(edit.members)
    missing = cluster.demand.num_nodes - have
    if effort.resting:
        edit.begin_try("start", have)
        edit.wake()
    elif not have and cluster.machine:
        cluster.machine = cluster.deadline = None
        edit.change_effort(question=effort.question + 1)
        edit.wake()
        failures = sum(shortage.kind == "failure" for shortage in effort.tried)
        if len(effort.tried) >= MAX_TRIES or failures >= MAX_FAILURES:
            _end_round(edit, _all_failed(cluster), config, may_mend=True)
    elif cluster.machine and missing > 0 and cluster.status is Status.UP and not effort.is_trying:
        for index in range(have, have + missing):
            edit.add_node(index, Role.JOINING)
        edit.begin_try("resize", missing)
        edit.note(f"Adding {_nodes(missing)}{_price(cluster.machine, missing)}")


def _stop_growing(edit: Edit) -> None:
    """Its request has failed or been cancelled, so nobody wants the nodes any more."""
    edit.note("The resize is called off")
    if edit.cluster.status is Status.INIT and not lifecycle.with_role(edit.nodes, Role.JOINING):
        edit.want_size(len(edit.members))  # It is still starting, and that goes on.
    else:
        edit.call_off("its request ended")


def _give_up_if_stuck(edit: Edit) -> None:
    """The launch fails now. The cluster stays in sight until its machines have really gone."""
    cluster = edit.cluster
    is_overdue = cluster.trouble and cluster.deadline and now() > cluster.deadline
    if is_overdue and not (edit.members or cluster.effort.retry_until_up):
        detail = f"Could not launch {cluster.name}, nor roll it back yet: {cluster.trouble}."
        hint = "Skybus goes on removing its machines, and `skybus status` lists it until then."
        edit.give_up(Problem(code="provider-failed", detail=detail, hint=hint))
        cluster.waiters = [w.model_copy(update={"status": Status.INIT}) for w in cluster.waiters]


def replace_key(edit: Edit, node: NodeRecord) -> None:
    edit.add_node(node.index, node.role).failures = node.failures
    edit.retire([node])


def note_preemption(edit: Edit, verb: str) -> None:
    assert edit.cluster.machine is not None
    reason = "the cloud took a spot machine back"
    machine = edit.cluster.machine
    if verb == "preempted":
        edit.tx.after_commit.append(metrics.PREEMPTIONS.labels(machine.cloud).inc)
    announce(edit, verb, Shortage(kind="preemption", scope="zone", machine=machine, reason=reason))


def announce(edit: Edit, verb: str, shortage: Shortage) -> None:
    owner = Owned(**edit.cluster.ownership())
    edit.tx.send(CapacityEvent.of(verb, shortage, owner, edit.cluster.id))


def _end_round(edit: Edit, problem: Problem, config: Config, *, may_mend: bool) -> None:
    if edit.cluster.effort.retry_until_up and may_mend:
        tried = edit.cluster.effort.tried
        why = _last_refusal(tried) if tried else problem.detail
        _pause(edit, why.rstrip("."), config)
    else:
        edit.give_up(problem)


def _last_refusal(tried: list[Shortage]) -> str:
    last = tried[-1].reason
    return f"{_places(len(tried))} refused, the last with: {last}" if tried[1:] else last


def _pause(edit: Edit, why: str, config: Config) -> None:
    effort = edit.cluster.effort
    seconds = config.retry_until_up_seconds * min(1.5 ** min(effort.rounds, 9), _LONGEST_PAUSE)
    edit.change_effort(
        retry_at=now() + timedelta(seconds=seconds),
        why_waiting=why,
        rounds=effort.rounds + 1,
        question=effort.question + 1,
        tried=[],
    )
    edit.cluster.deadline = None
    edit.note(f"Trying again in {round(seconds, 1):g} seconds")
    edit.wake()


def _all_failed(cluster: ClusterRecord) -> Problem:
    tried = cluster.effort.tried
    causes = [f"{fit.spell_place(each.machine)}: {each.reason}" for each in tried]
    is_short = any(each.kind in _SHORTAGES for each in tried)
    return Problem(
        code="no-capacity" if is_short else "provider-failed",
        detail=f"Could not launch {cluster.name}. {fit.summarise(causes)}.",
        hint=_hint(cluster, may_mend=is_short),
    )


def _hint(cluster: ClusterRecord, *, may_mend: bool) -> str:
    hint = f"`skybus history {cluster.name}` shows each try."
    if cluster.effort.free_only and not cluster.was_up:
        hint += " No price was agreed to, so only free places were tried; -y agrees."
    return hint + " --retry-until-up keeps trying." * may_mend


def _nodes(count: int) -> str:
    return f"{count} node{'s' * (count > 1)}"


def _places(count: int) -> str:
    return f"{count} place{'s' * (count > 1)}"


def _price(machine: Machine, count: int) -> str:
    return f", at {fit.spell_price(machine.hourly_price * count)} an hour" * bool(
        machine.hourly_price
    )
