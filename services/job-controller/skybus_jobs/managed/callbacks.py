"""Runs `event_callback` on this host: in order, and at least once for each change of status."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

import sqlalchemy as sa

from skybus_jobs import journal
from skybus_jobs.managed import expanding
from skybus_jobs.managed.records import Turn
from skybus_jobs.managed.store import Blueprints
from skybus_jobs.records import CALLBACK
from skybus_jobs.tables import callbacks
from skybus_shared import environment
from skybus_shared.contracts.managed import ManagedJob
from skybus_shared.link.frames import printable
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

TIMEOUT_SECONDS = 60
AT_ONCE = 4
_OUTPUT_BYTES = 2000


async def enqueue(tx: Transaction, job: ManagedJob, moved: Sequence[Turn]) -> None:
    rows = [
        {"job_uid": job.uid, "step": turn.task.step, "variables": _variables(job, turn)}
        for turn in moved
        if turn.step.callback
    ]
    if rows:
        await tx.db.execute(sa.insert(callbacks), rows)
        tx.wake(CALLBACK, job.uid)


def _variables(job: ManagedJob, turn: Turn) -> dict[str, str]:
    task, coming = turn.task, turn.coming
    return expanding.matrix_of(turn.step, task.copy) | {
        "JOB_ID": str(job.id),
        "TASK_ID": str(task.index),
        "JOB_STATUS": task.status,
        "CLUSTER_NAME": coming.name if coming else task.cluster or "",
        "TASK_NAME": task.name or "",
        "EVENT_TYPE": "Spot",  # The only value that SkyPilot gives it.
    }


async def run_next(service: Service, blueprints: Blueprints, lease: Lease) -> float | None:
    async with service.connection() as db:
        first = sa.select(callbacks).filter_by(job_uid=lease.key).order_by(callbacks.c.id)
        if (due := (await db.execute(first.limit(1))).first()) is None:
            return None
        step = (await blueprints.of(db, lease.key)).steps[due.step]
    if service.settings.is_shared:
        result = "was not run, as this server is now shared"
    else:
        host = environment.select(service.settings.environ, (*environment.HOST_VARIABLES, "HOME"))
        kept = environment.select(host, ("PATH", "HOME"))  # A task's own are meant for its nodes.
        result = await _run(step.callback or "", host | step.program.envs | due.variables | kept)
    async with lease.transaction() as tx:
        await tx.db.execute(sa.delete(callbacks).filter_by(id=due.id))
        about = f"event_callback for {due.variables['JOB_STATUS']}"
        await journal.write(tx, lease.key, [f"{about} {result}"])
    return 0


async def _run(script: str, variables: Mapping[str, str]) -> str:
    """Its output goes to a file, so that what it leaves running holds nothing up."""
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_exec(
                *("bash", "-c", script),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=variables,
                cwd=variables.get("HOME") or "/",
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return f"could not start: {error}"
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                result = f"ended with status {await process.wait()}"
        except TimeoutError:
            result = f"was killed after {TIMEOUT_SECONDS} seconds"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        said = printable(output.read(_OUTPUT_BYTES)).strip()
    return result + f": {said}" * bool(said)
