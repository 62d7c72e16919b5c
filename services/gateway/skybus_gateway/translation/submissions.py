"""Turns a task into the commands that launch and run it. Pure."""

from collections.abc import Mapping
from typing import Literal

from skybus_gateway.translation import bucket_uses, volume_mounts
from skybus_shared.contracts.attempts import WORKDIR, Checkout, Program, Upload
from skybus_shared.contracts.base import Owned, Refusal, new_id
from skybus_shared.contracts.buckets import BucketUse
from skybus_shared.contracts.clusters import (
    MAX_IDLE_MINUTES,
    AutostopRule,
    Hooks,
    RegistryAccount,
    WaitFor,
)
from skybus_shared.contracts.jobs import SubmitJob
from skybus_shared.contracts.placement import Demand, slice_hosts
from skybus_shared.link.images import LOGIN_VARIABLES
from skybus_shared.spec import Autostop, GitWorkdir, Hook, Task
from skybus_shared.spec.task import MAX_NODES


def job_for(
    task: Task,
    caller: Owned,
    cluster_name: str,
    uploads: Mapping[str, str],
    *,
    launching: bool,
    with_setup: bool,
) -> SubmitJob | None:
    """None if there is nothing to do on the nodes."""
    uid = new_id()
    program = program_for(task, uid, uploads, launching=launching, with_setup=with_setup)
    if not (program.prepares or program.run):
        return None
    return SubmitJob(
        **caller.ownership(),
        uid=uid,
        name=task.name,
        cluster_name=cluster_name,
        cluster=None,
        resources=task.resources,
        num_nodes=nodes_of(task),
        priority=priority_of(task),
        program=program,
        sets_up=launching,
    )


def program_for(
    task: Task, secrets_id: str, uploads: Mapping[str, str], *, launching: bool, with_setup: bool
) -> Program:
    files: list[Upload | Checkout | BucketUse] = []
    if isinstance(task.workdir, GitWorkdir):
        files.append(Checkout(url=task.workdir.url, ref=task.workdir.ref, destination=WORKDIR))
    elif task.workdir:
        files.append(_upload(task.workdir, WORKDIR, uploads))
    if launching:
        # Outer folders first, so that a mount inside another is not written over.
        buckets = {use.destination: use for use in _buckets_of(task, uploads)}
        for destination, source in sorted(task.file_mounts.items()):
            if destination in buckets:
                files.append(buckets[destination])
            elif isinstance(source, str):
                files.append(_upload(source, destination, uploads))
    # Only a job can hold secrets, so a launch with a registry's password always makes one.
    idle_setup = "true" if launching and _signs_in(task) and not task.run else None
    return Program(
        files=files,
        setup=(task.setup if with_setup else None) or idle_setup,
        run=task.run,
        envs=task.envs,
        secrets_id=secrets_id if task.secrets else None,
        secret_names=task.secrets,
        max_seconds=task.max_duration,
        api_access=bool(task.api_server_access),
    )


def priority_of(task: Task) -> int:
    return next((r.priority for r in task.resources if r.priority is not None), 0)


def hooks_of(task: Task, secrets_id: str | None) -> Hooks | None:
    scripts = list(task.config.hooks) if task.config else []
    rule = next((r.autostop for r in task.resources if r.autostop is not None), None)
    if rule and rule.hook:
        scripts.append(Hook(run=rule.hook, events=["stop", "down"], timeout=rule.hook_timeout))
    if not scripts:
        return None
    secrets_id = secrets_id if task.secrets else None
    return Hooks(scripts=scripts, envs=task.envs, secrets_id=secrets_id, secret_names=task.secrets)


def nodes_of(task: Task) -> int:
    """`num_nodes` counts TPU slices, and each host of one is a node."""
    hosts, *others = {slice_hosts(wanted) for wanted in task.resources}
    if others:
        detail = "The task's alternatives differ in their number of hosts, as TPU slices may."
        raise Refusal("unsupported", detail, "Offer only slices of one number of hosts.")
    if task.num_nodes * hosts > MAX_NODES:
        detail = f"That is {task.num_nodes * hosts} hosts, and a cluster has at most {MAX_NODES}."
        raise Refusal("too-large", detail)
    return task.num_nodes * hosts


def demand_of(
    task: Task,
    autostop: AutostopRule | Literal[False] | None,
    uploads: Mapping[str, str] | None = None,
    *,
    connected: bool = False,
) -> Demand:
    """A plan needs no uploads."""
    return Demand(
        resources=task.resources,
        ordered=task.resources_ordered,
        num_nodes=nodes_of(task),
        must_stop=bool(autostop and not autostop.down),
        needs_address=connected,
        estimated_duration=task.estimated_duration,
        inputs=task.inputs,
        outputs=task.outputs,
        buckets=_buckets_of(task, uploads),
        config=task.config,
        volumes=volume_mounts.mounts_of(task),
    )


def registry_account(task: Task, secrets_id: str | None) -> RegistryAccount | None:
    if not (secrets_id and _signs_in(task)):
        return None
    envs = {name: task.envs[name] for name in LOGIN_VARIABLES if name in task.envs}
    return RegistryAccount(envs=envs, secrets_id=secrets_id)


def _signs_in(task: Task) -> bool:
    return LOGIN_VARIABLES[-1] in task.secrets and any(each.image_id for each in task.resources)


def autostop_for(
    task: Task, *, idle_minutes: float | None, down: bool, wait_for: WaitFor | None
) -> AutostopRule | Literal[False] | None:
    """The flags, laid over the file. False if it is switched off, and None if neither says."""
    written = next((r.autostop for r in task.resources if r.autostop is not None), None)
    if not written and idle_minutes is None and not down:
        if wait_for:
            raise Refusal(
                "invalid", "wait_for is part of autostop.", "Add idle minutes, as `-i 10`."
            )
        return None if written is None else False
    written = written or Autostop()
    minutes = written.idle_minutes if idle_minutes is None else idle_minutes
    rule = {"idle_minutes": min(minutes, MAX_IDLE_MINUTES), "down": down or written.down}
    return AutostopRule.model_validate(
        rule | {"wait_for": wait_for or written.wait_for or "jobs_and_ssh"}
    )


def with_autostop(task: Task, rule: AutostopRule) -> Task:
    """As if the rule had been written in the file."""
    written = next((r.autostop for r in task.resources if r.autostop is not None), None)
    autostop = Autostop.model_validate(dict(written or {}) | dict(rule))
    resources = [wanted.model_copy(update={"autostop": autostop}) for wanted in task.resources]
    return task.model_copy(update={"resources": resources})


def _buckets_of(task: Task, uploads: Mapping[str, str] | None) -> list[BucketUse]:
    if uploads is None:
        return bucket_uses.uses_of(task, None)
    return bucket_uses.uses_of(task, lambda path: _upload(path, "", uploads).manifest)


def _upload(source: str, destination: str, uploads: Mapping[str, str]) -> Upload:
    if source not in uploads:
        raise Refusal(
            "invalid",
            f"The task needs the local path {source!r}, which has not been uploaded.",
            "The CLI and the SDK upload it. Over HTTP, use /v1/uploads or a git workdir.",
        )
    return Upload(manifest=uploads[source], destination=destination)
