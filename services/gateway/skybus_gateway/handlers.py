"""Takes a request through its commands as their owners answer, and takes it back on a cancel."""

from typing import Any

from skybus_gateway import line, store, vault
from skybus_gateway.records import Request, RequestStatus, Route
from skybus_shared.contracts.base import Command, Refusal, new_id, now
from skybus_shared.contracts.clusters import ExpectJob, WithdrawLaunch
from skybus_shared.contracts.jobs import CancelJobs, JobEvent, SubmitJob, WithdrawJob
from skybus_shared.contracts.requests import AnswerRequest, ForgetSecrets
from skybus_shared.runtime.transaction import Transaction

MAX_PROGRESS_NOTES = 500  # The provisioning log has the rest.
_MAY_START = "Its job was already on its way to the queue, so it may start before it is cancelled."


def waiting_for(service: str) -> str:
    return f"waiting for the {service}"


async def begin_request(
    tx: Transaction, request: Request, command: Command, command_id: str
) -> None:
    if isinstance(command, SubmitJob):
        tx.send(ExpectJob(**request.ownership(), name=command.cluster_name, job_uid=command.uid))
    elif isinstance(command, CancelJobs) and (command.all or command.all_users):
        await _cancel_held_jobs(tx, request, command)
    await line.join(tx, request, command, command_id)


async def _cancel_held_jobs(tx: Transaction, cancel: Request, command: CancelJobs) -> None:
    """Those of launches that still wait for the cluster, which the job-controller cannot see."""
    warnings = []
    for launch, route in await store.lock_launches(tx.db, cancel.workspace, command.cluster_name):
        if route.held_job and (command.all_users or launch.owner == cancel.owner):
            job = route.held_job.model_copy(update={"cancelled": f"cancelled by {cancel.owner}"})
            await store.change(tx, launch, route=route.model_copy(update={"held_job": job}))
            warnings.append(f"Request {launch.id} goes on starting the cluster, without its job.")
    if warnings:
        await store.change(tx, cancel, warnings=warnings)


async def answer_request(tx: Transaction, answer: AnswerRequest) -> None:
    found = await store.lock(tx.db, answer.answered_request)
    if found is None:
        return
    request, route = found
    changes: dict[str, Any] = {
        "progress": [*request.progress, *answer.notes][:MAX_PROGRESS_NOTES],
        "warnings": list(dict.fromkeys([*request.warnings, *answer.warnings])),
    }
    if request.finished_at is None:  # Otherwise this answer was overtaken, or came after a cancel.
        changes |= await _advance(tx, request, route, answer)
    elif request.status is RequestStatus.CANCELLED and answer.jobs:
        changes["jobs"] = answer.jobs  # It reached its queue first, and is cancelled there.
    await store.change(tx, request, **changes)


async def _advance(
    tx: Transaction, request: Request, route: Route, answer: AnswerRequest
) -> dict[str, Any]:
    changes: dict[str, Any] = {"status": RequestStatus.RUNNING, "jobs": answer.jobs}
    changes |= {"managed_jobs": answer.managed_jobs, "pool": answer.pool}
    changes["service"] = answer.model_service
    if request.status is RequestStatus.PENDING or answer.done:
        await line.leave(tx, request.id)
    cluster = answer.cluster
    if cluster and (not request.cluster or cluster.version > request.cluster.version):
        changes |= {"cluster": cluster, "reason": cluster.reason}
    elif answer.notes and not cluster:
        changes["reason"] = answer.notes[-1].text
    if not answer.done:
        return changes
    if answer.problem:
        await _withdraw(tx, request, route)
        return changes | _ended(RequestStatus.FAILED, route) | {"error": answer.problem}
    if route.held_job is None:
        return changes | _ended(RequestStatus.SUCCEEDED, route)
    job, command_id = route.held_job.model_copy(update={"cluster": cluster}), new_id()
    await line.join(tx, request, job, command_id)
    route = route.model_copy(update={"held_job": None, "job_command_id": command_id})
    return changes | {"route": route, "reason": waiting_for(job.service)}


async def cancel_request(tx: Transaction, request_id: str) -> None:
    found = await store.lock(tx.db, request_id)
    assert found is not None
    request, route = found
    if request.status is RequestStatus.CANCELLED:
        return
    if request.finished_at:
        jobs = " ".join(str(job.id) for job in request.jobs if request.kind != "cancel")
        hint = (
            f"To end its job, run `skybus cancel {request.cluster_name} {jobs}`." if jobs else None
        )
        raise Refusal(
            "conflict", f"Request {request.id} has already ended: {request.status}.", hint
        )
    if request.kind not in ("launch", "exec", "start"):
        hint = "`skybus jobs cancel` ends its job." if request.kind == "jobs_launch" else None
        raise Refusal("conflict", f"A {request.kind} request cannot be taken back.", hint)
    was_sent = await line.leave(tx, request.id)
    await _withdraw(tx, request, route)
    warnings = request.warnings + ([_MAY_START] if was_sent and route.job_command_id else [])
    ended = _ended(RequestStatus.CANCELLED, route)
    await store.change(tx, request, warnings=warnings, **ended)


async def _withdraw(tx: Transaction, request: Request, route: Route) -> None:
    name = request.cluster_name or ""
    if route.cluster_command_id and request.kind in ("launch", "start"):
        withdrawal = WithdrawLaunch(
            **request.ownership(),
            name=name,
            withdrawn_request=request.id,
            command_id=route.cluster_command_id,
        )
        tx.send(withdrawal)
    if route.job_uid:
        tx.send(ExpectJob(**request.ownership(), name=name, job_uid=route.job_uid, withdrawn=True))
        if route.job_command_id:
            tx.send(
                WithdrawJob(
                    **request.ownership(), command_id=route.job_command_id, uid=route.job_uid
                )
            )
    if route.secrets_id:
        await vault.forget(tx.db, route.secrets_id)


def _ended(status: RequestStatus, route: Route) -> dict[str, Any]:
    route = route.model_copy(update={"held_job": None})
    return {"status": status, "reason": None, "finished_at": now(), "route": route}


async def note_job(tx: Transaction, event: JobEvent) -> None:
    if event.data.status.is_final:
        await vault.forget(tx.db, event.data.uid)


async def forget_secrets(tx: Transaction, command: ForgetSecrets) -> None:
    await vault.forget(tx.db, command.secrets_id)
