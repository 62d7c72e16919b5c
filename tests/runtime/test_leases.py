"""The lease loop that every reconciler runs on."""

import asyncio
from collections import Counter

import pytest
import sqlalchemy as sa

from skybus_shared.runtime import leases
from skybus_shared.runtime.lease_table import LeaseTable
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import LeaseLost
from tests.runtime.conftest import MIGRATIONS
from tests.waiting import eventually


async def wake(service, *keys, delay=0):
    async with service.transaction() as tx:
        for key in keys:
            tx.wake("thing", key, delay=delay)


async def sql(service, statement):
    async with service.connection() as db:
        result = await db.execute(sa.text(statement))
        return result.all() if result.returns_rows else None


async def is_idle(service):
    return not await sql(service, "SELECT 1 FROM leases")


async def test_replicas_never_work_on_one_key_at_once_and_no_wake_is_lost(start):
    working, overlaps, wanted, seen = set(), [], Counter(), {}

    async def reconcile(lease):
        overlaps.append(lease.key in working)
        working.add(lease.key)
        seen[lease.key] = wanted[lease.key]
        async with lease.transaction():
            working.discard(lease.key)

    replicas = [await start(lambda s: s.reconcile("thing", reconcile), name) for name in "ab"]
    for turn in range(60):
        keys = [f"key{number}" for number in range(turn % 5 + 1)]
        wanted.update(keys)
        await wake(replicas[turn % 2], *keys)
    await eventually(lambda: seen == wanted)
    await eventually(lambda: is_idle(replicas[0]))
    assert overlaps
    assert not any(overlaps)


async def test_a_lease_that_has_moved_on_commits_nothing(start):
    taken, go_on, outcome = asyncio.Event(), asyncio.Event(), asyncio.Future()

    async def reconcile(lease):
        taken.set()
        await go_on.wait()
        try:
            async with lease.transaction() as tx:
                await tx.db.execute(sa.text("INSERT INTO done VALUES ('stale')"))
        except LeaseLost as lost:
            outcome.set_result(lost)
            raise

    def wire(service):
        service.reconcile("thing", reconcile).duration = 3600  # So that no renewal notices first.

    service = await start(wire)
    await wake(service, "key")
    await taken.wait()
    await sql(service, "UPDATE leases SET token = 'another', holder = 'another'")
    go_on.set()
    assert isinstance(await outcome, LeaseLost)
    assert await sql(service, "SELECT * FROM done") == []
    assert await sql(service, "SELECT token FROM leases") == [("another",)]


async def test_work_is_stopped_when_its_lease_moves_on_and_taken_up_when_that_expires(start):
    passes = []

    async def reconcile(lease):
        passes.append(asyncio.current_task())
        await asyncio.Event().wait()

    def wire(service):
        service.reconcile("thing", reconcile).duration = 0.6

    service = await start(wire)
    await wake(service, "key")
    await eventually(lambda: passes)
    await sql(
        service,
        """WITH dead AS (INSERT INTO holders VALUES ('thing', 'dead', now() + '0.6 s'))
        UPDATE leases SET token = 'dead', holder = 'dead'""",
    )
    await eventually(lambda: len(passes) == 2 and passes[0].cancelled())
    assert await sql(service, "SELECT holder FROM leases") == [("only",)]


async def test_leases_that_are_held_for_long_are_not_written_again(start):
    held = []

    async def hold(lease):
        held.append(lease.key)
        await asyncio.Event().wait()

    def wire(service):
        service.reconcile("thing", hold).duration = 0.3

    service = await start(wire)
    await wake(service, "a", "b", "c")
    await eventually(lambda: len(held) == 3)
    versions = "SELECT key, xmin::text FROM leases ORDER BY key"
    before, expiries = await sql(service, versions), set()

    async def has_renewed_often():
        expiries.update(await sql(service, "SELECT expires_at FROM holders"))
        return len(expiries) > 4

    await eventually(has_renewed_often)
    assert await sql(service, versions) == before
    assert len(held) == 3


async def test_a_claim_whose_answer_was_lost_is_given_back(start, monkeypatch):
    passes, lost, claim = [], [], LeaseTable.claim

    async def note(lease):
        passes.append(lease.key)
        if lease.key == "long":  # It keeps the holder from lapsing.
            await asyncio.Event().wait()

    async def lose_once(table, *arguments, **options):
        claims = await claim(table, *arguments, **options)
        if not lost and any(each.key == "unlucky" for each in claims.taken):
            lost.append(claims)
            raise ConnectionResetError
        return claims

    def wire(service):
        service.reconcile("thing", note).duration = 0.6

    monkeypatch.setattr(LeaseTable, "claim", lose_once)
    service = await start(wire)
    await wake(service, "long")
    await eventually(lambda: passes)
    await wake(service, "unlucky")
    await eventually(lambda: passes == ["long", "unlucky"])
    assert lost


async def test_a_row_that_another_process_has_locked_holds_up_no_other_work(start):
    passes, go_on = [], asyncio.Event()

    async def note(lease):
        passes.append(lease.key)
        await go_on.wait()

    service = await start(lambda service: service.reconcile("thing", note))
    await wake(service, "locked")
    await eventually(lambda: passes)
    async with service.transaction() as frozen:
        await frozen.db.execute(sa.text("SELECT FROM leases FOR UPDATE"))
        go_on.set()
        await wake(service, "other")

        async def only_that_is_left():
            return await sql(service, "SELECT key FROM leases") == [("locked",)]

        await eventually(only_that_is_left)
    await eventually(lambda: is_idle(service))
    assert passes == ["locked", "other"]


async def test_a_holder_hears_a_wake_from_another_replica(start):
    held = asyncio.Future()

    async def hold(lease):
        held.set_result(lease)
        await asyncio.Event().wait()

    def wire(service):
        service.reconcile("thing", hold).duration = 3600  # So that only the signal can tell it.

    await wake(await start(wire, "holder"), "key")
    lease = await held
    assert not lease.woken.is_set()
    await wake(await start(wire, "other"), "key")
    await eventually(lease.woken.is_set)


@pytest.mark.parametrize("fails", [False, True])
async def test_work_comes_round_again_when_it_asks_to_or_fails(start, fails):
    failures = []

    async def reconcile(lease):
        failures.append(lease.failures)
        if len(failures) < 3 and fails:
            raise RuntimeError("a bug")
        return 0.01 if len(failures) < 3 else None

    service = await start(lambda service: service.reconcile("thing", reconcile))
    await wake(service, "key", delay=0.01)
    await eventually(lambda: is_idle(service))
    assert failures == ([0, 1, 2] if fails else [0, 0, 0])


async def test_a_replica_that_stops_tells_another_to_take_its_work(start, settings, monkeypatch):
    monkeypatch.setattr(leases, "_SWEEP_SECONDS", 3600)  # So that only the signal can tell it.
    passes, looked, claim = [], set(), leases.Reconciler._claim

    async def hold(lease):
        passes.append(lease)
        await asyncio.Event().wait()

    async def noted(reconciler):
        await claim(reconciler)
        looked.add(reconciler)

    def wire(service):
        service.reconcile("thing", hold).duration = 3600

    monkeypatch.setattr(leases.Reconciler, "_claim", noted)
    other = await start(wire, "other")
    await eventually(lambda: looked)
    wire(holder := Service("optimizer", settings("holder"), migrations=MIGRATIONS))
    async with holder.running():
        await wake(holder, "key")
        await eventually(lambda: passes)
    await eventually(lambda: len(passes) == 2)
    assert await sql(other, "SELECT holder FROM leases") == [("other",)]
