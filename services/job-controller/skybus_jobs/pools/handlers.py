"""What the job-controller records for each command about pools."""

import sqlalchemy as sa

from skybus_jobs import journal
from skybus_jobs.managed import store as job_store
from skybus_jobs.pools import store
from skybus_jobs.pools.records import PoolRecord, PoolState, Waiter
from skybus_jobs.records import POOL
from skybus_jobs.tables import managed_jobs, pools
from skybus_shared import fit
from skybus_shared.contracts.base import Refusal, new_id, now
from skybus_shared.contracts.pools import (
    ApplyPool,
    Mould,
    Pool,
    PoolEvent,
    PoolStatus,
    RemovePool,
    Scaling,
)
from skybus_shared.contracts.requests import AnswerRequest, ForgetSecrets
from skybus_shared.runtime.transaction import Transaction


async def apply(tx: Transaction, command: ApplyPool) -> None:
    found = await store.named(tx.db, command.workspace, command.name)
    if found and not found.removed:
        command.require_right_to(f"Pool {command.name}", found.published.owner)
        pool = await store.lock(tx.db, found.published.uid)
        await _update(tx, pool, command)
    elif command.mould and command.scaling:
        pool = await _create(tx, command, command.mould, command.scaling)
    else:
        raise store.no_pool(command.name)
    tx.wake(POOL, pool.published.uid)
    if command.request_id:
        tx.send(AnswerRequest.to(command, command.request_id, done=True, pool=pool.published))


async def _create(
    tx: Transaction, command: ApplyPool, mould: Mould, scaling: Scaling
) -> PoolRecord:
    shown = Pool(
        **command.ownership(),
        uid=new_id(),
        name=command.name,
        version=1,
        revision=1,
        status=PoolStatus.STARTING if scaling.min_workers else PoolStatus.NO_WORKERS,
        resources=fit.spell_demand(mould.demand),
        scaling=scaling,
        created_at=now(),
    )
    state = PoolState(
        scaling=scaling, mode=command.mode, free_only=command.free_only, synced_at=now()
    )
    pool = PoolRecord(removed=False, moulds={1: mould}, state=state, published=shown)
    row = shown.model_dump(include={"uid", "owner", "workspace", "name"})
    await tx.db.execute(sa.insert(pools), row | vars(pool) | {"ended": False})
    tx.send(PoolEvent.of("created", shown))
    return pool


async def _update(tx: Transaction, pool: PoolRecord, command: ApplyPool) -> None:
    state, mould = pool.state, command.mould
    size = {"min_workers": command.workers, "max_workers": command.workers}
    scaling = command.scaling or state.scaling.model_copy(update=size)
    is_new = mould is not None and not mould.is_like(pool.moulds[state.revision])
    is_paid = state.shape is not None and state.shape.rented
    if command.free_only and is_paid and scaling.max_workers > state.scaling.max_workers:
        detail = f"This would add workers to pool {command.name}, which cost money."
        raise Refusal("conflict", detail, "No price was agreed to; -y agrees.")
    if mould and is_new:
        state.revision += 1
        pool.moulds[state.revision] = mould
        state.shape, state.has_worked, state.mode = None, False, command.mode
    elif mould and mould.program.secrets_id:
        tx.send(ForgetSecrets(**command.ownership(), secrets_id=mould.program.secrets_id))
    state.free_only = command.free_only and (is_new or state.free_only)
    state.scaling, state.failures, state.failure, state.resume_at = scaling, 0, None, None
    fewest, most = scaling.min_workers, scaling.max_workers
    workers = f"{fewest} to {most}" if fewest != most else str(most)
    note = f"{command.owner} applies revision {state.revision}, with {workers} workers"
    await journal.write(tx, pool.published.uid, [note])
    resources = fit.spell_demand(pool.moulds[state.revision].demand)
    has_failed = pool.published.status is PoolStatus.FAILED
    status = PoolStatus.STARTING if has_failed else pool.published.status
    await store.save(
        tx, pool, revision=state.revision, scaling=scaling, resources=resources, status=status
    )


async def remove(tx: Transaction, command: RemovePool) -> None:
    found = await store.named(tx.db, command.workspace, command.name)
    if found is None:
        raise store.no_pool(command.name)
    command.require_right_to(f"Pool {command.name}", found.published.owner)
    uid = found.published.uid
    is_ours = (managed_jobs.c.workspace == command.workspace) & (managed_jobs.c.pool_uid == uid)
    for job in await job_store.lock_where(tx.db, is_ours, managed_jobs.c.ended_at.is_(None)):
        await job_store.cancel(tx, job, f"{command.owner} took its pool down")
    pool = await store.lock(tx.db, uid)
    pool.removed = True
    if command.request_id:
        pool.state.waiters.append(Waiter(**command.ownership(), request_id=command.request_id))
        tx.send(AnswerRequest.to(command, command.request_id, done=False))
    await store.save(tx, pool, status=PoolStatus.SHUTTING_DOWN)
    tx.wake(POOL, uid)
