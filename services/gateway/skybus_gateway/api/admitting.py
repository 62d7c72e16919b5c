"""The one way past the admin policy. A write cannot be sent without what `admit` returns."""

import asyncio
import logging
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import ValidationError
from starlette.datastructures import Headers

from skybus_gateway.api.context import Call
from skybus_gateway.api.tasks import Body
from skybus_gateway.api.writing import Admitted, Write
from skybus_gateway.policy import changes
from skybus_gateway.policy.errors import PolicyFailed
from skybus_gateway.records import RequestName
from skybus_gateway.translation.credentials import protect
from skybus_gateway.vault import references, stored
from skybus_shared.contracts.base import Refusal
from skybus_shared.policy import Request
from skybus_shared.runtime.policy_config import AdminPolicy
from skybus_shared.spec import Loaded, SpecError
from skybus_shared.spec.revising import editable_job, editable_task, revise
from skybus_shared.versions import VERSION_HEADER, Version

log = logging.getLogger(__name__)
Options = TypeVar("Options", bound=Body)

# These start nothing. An admin may make them while the policy fails, to stop the spending.
RESCUES: frozenset[RequestName] = frozenset(
    [
        *("stop", "down", "cancel", "jobs_cancel", "pool_down", "serve_down", "request_cancel"),
        *("ssh", "tunnel"),
    ]
)
_MOST_AUDITED = 50


@dataclass(frozen=True)
class AdmittedTasks(Admitted[Options]):
    loaded: Loaded  # Its warnings include the notes.


class NoOptions(Body):
    pass


async def admit(
    call: Call, name: RequestName, target: str | None, options: Options, *, dry_run: bool = False
) -> Admitted[Options]:
    """For a request with no task."""
    is_rescue = name in RESCUES and call.principal.may("administer")
    try:
        policy = call.gateway.config.current().admin_policy
    except Refusal as mistake:
        if not is_rescue:
            raise
        return _rescued(call, name, options, mistake)
    if policy is None:
        return Admitted(name, options, [])
    asked = replace(_request(call, name, target, options), dry_run=dry_run)
    try:
        answer = await _review(call, policy, asked)
        if answer.tasks or answer.job:
            raise PolicyFailed("it gave tasks to a request that has none")
        options = _revised_options(options, asked, answer)
    except PolicyFailed as failure:
        if not is_rescue:
            raise _failed(call, failure) from None
        return _rescued(call, name, options, _failed(call, failure))
    notes = changes.describe(asked.options, options.as_options())
    return Admitted(name, options, _noted(call, notes, answer))


async def admit_tasks(
    call: Call, name: RequestName, target: str | None, options: Options, loaded: Loaded
) -> AdmittedTasks[Options]:
    notes: list[str] = []
    if policy := call.gateway.config.current().admin_policy:
        tasks = await asyncio.to_thread(lambda: [*map(editable_task, loaded.workload.tasks)])
        asked = replace(
            _request(call, name, target, options),
            dry_run=not isinstance(call, Write),
            tasks=tasks,
            job=editable_job(loaded.workload),
        )
        try:
            answer = await _review(call, policy, asked)
            options = _revised_options(options, asked, answer)
            loaded, notes = await asyncio.to_thread(_revised_tasks, loaded, asked, answer)
        except PolicyFailed as failure:
            raise _failed(call, failure) from None
        notes = _noted(call, changes.describe(asked.options, options.as_options()) + notes, answer)
    if isinstance(call, Write):  # Last, so that a policy can add references and sees no value.
        loaded = await _with_stored_secrets(call, loaded)
    loaded = replace(loaded, warnings=list(dict.fromkeys(loaded.warnings + notes)))
    return AdmittedTasks(name, options, notes, loaded)


async def _with_stored_secrets(call: Call, loaded: Loaded) -> Loaded:
    if not (names := references.names_in(loaded)):
        return loaded
    async with call.gateway.service.connection() as db:
        values = await stored.values(db, call.gateway.vault, call.caller, names)
    resolved = references.resolve(loaded, values)
    call.note(stored_secrets=sorted(names)[:_MOST_AUDITED])
    return protect(resolved)


def _request(call: Call, name: RequestName, target: str | None, options: Body) -> Request:
    version = Version.parse(Headers(scope=call.visit.scope).get(VERSION_HEADER))
    return Request(
        name=name,
        user=call.principal.name,
        role=call.principal.role,
        workspace=call.caller.workspace,
        target=target,
        client_version=version.release if version else None,
        options=options.as_options(),
    )


async def _review(call: Call, policy: AdminPolicy, asked: Request) -> Request:
    try:
        return await call.gateway.reviewer.review(policy, asked)
    except Refusal:
        call.note(policy="refused")
        raise


def _revised_options(options: Options, asked: Request, answer: Request) -> Options:
    if odd := asked.options.keys() ^ answer.options.keys():
        details = f"The options of {asked.name} are {', '.join(asked.options) or 'none'}."
        raise PolicyFailed(f"it added or removed the option {min(odd)[:50]!a}", details)
    changed = {key: value for key, value in answer.options.items() if value != asked.options[key]}
    if not changed:
        return options
    try:
        return options.model_validate(options.model_dump(exclude_unset=True) | changed)
    except ValidationError as failure:
        fault = failure.errors()[0]
        details = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        raise PolicyFailed("it returned options that are not valid", details) from None


def _revised_tasks(loaded: Loaded, asked: Request, answer: Request) -> tuple[Loaded, list[str]]:
    if (answer.job, answer.tasks) == (asked.job, asked.tasks):
        return loaded, []
    try:
        workload = revise(loaded.workload, answer.job, answer.tasks)
    except SpecError as error:
        raise PolicyFailed("it returned a task that is not valid", str(error)) from None
    named = {name for task in workload.tasks for name in task.secrets}
    secrets = {name: value for name, value in loaded.secrets.items() if name in named}
    loaded = protect(replace(loaded, workload=workload, secrets=secrets))
    notes = changes.describe(asked.job, editable_job(workload))
    for index, (before, task) in enumerate(zip(asked.tasks, loaded.workload.tasks, strict=True)):
        of = f" in task {workload.task_name(index) or index}" if workload.tasks[1:] else ""
        notes += changes.describe(before, editable_task(task), of)
    return loaded, notes


def _noted(call: Call, notes: list[str], answer: Request) -> list[str]:
    notes = changes.shortened(notes)
    call.note(policy="changed" if notes else "passed")
    if notes:
        call.note(policy_changes=notes)
    return notes + [f"From the admin policy: {note}" for note in answer.notes[: changes.MOST_NOTES]]


def _failed(call: Call, failure: PolicyFailed) -> Refusal:
    log.error("The admin policy failed: %s. %s", failure, failure.details)
    call.note(policy="failed")
    hint = "Tell an admin, who finds the details in the gateway's log."
    if call.principal.may("administer"):
        hint = f"{failure.details}\nMend it, or `admin_policy` in config.yaml.".strip()
    return Refusal("policy-failed", f"The admin policy failed: {failure}.", hint)


def _rescued(call: Call, name: RequestName, options: Options, cause: Refusal) -> Admitted[Any]:
    call.note(policy="passed over")
    note = f"{cause.problem.detail} As you are an admin, this goes ahead."
    return Admitted(name, options, [note])
