"""What the optimizer does with each command and event."""

import asyncio
from datetime import timedelta

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_optimizer import explaining, nearest, placing, searching, store
from skybus_optimizer.market import Market
from skybus_optimizer.markets import Markets
from skybus_optimizer.placing import Placement
from skybus_optimizer.searching import Reach
from skybus_shared.contracts.placement import CapacityEvent, PlaceCluster, UsePlan
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.transaction import Transaction

_PLACEMENTS_KEPT = 100


class Placer:
    """A sweep's tasks, or all that a cloud has just preempted, ask the same thing at once."""

    def __init__(self, markets: Markets) -> None:
        self._markets = markets
        self._market: Market | None = None
        self._made: dict[str, Placement] = {}  # On that market, by question.

    async def place_cluster(self, tx: Transaction, command: PlaceCluster) -> None:
        market = await self._markets.open(
            tx.db, command.workspace, command.providers, tried=command.tried
        )
        if market is not self._market or len(self._made) >= _PLACEMENTS_KEPT:
            self._market, self._made = market, {}
        question = command.model_dump_json(include={"demand", "free_only"})
        if (placement := self._made.get(question)) is None:
            placement = self._made[question] = await self._place(tx.db, command, market)
        asker = command.model_dump(include={"owner", "workspace", "cluster_id", "question"})
        tx.send(UsePlan(**asker, **placement._asdict()))

    async def _place(self, db: AsyncConnection, command: PlaceCluster, market: Market) -> Placement:
        demand, reach = command.demand.as_sold(), Reach(free_only=command.free_only)
        findings = await asyncio.to_thread(searching.find, demand, market, reach)
        if findings.options:
            return await asyncio.to_thread(placing.choose, findings, demand, market, command.tried)
        near = []
        if not (findings.tried or findings.may_free_up or findings.needs_consent):
            wider = await self._markets.open(db, command.workspace, command.providers, also=None)
            near = await asyncio.to_thread(nearest.near_misses, demand, wider, Reach(priced=True))
        problem = await asyncio.to_thread(explaining.problem_of, findings, market, near)
        return Placement(findings.may_free_up, problem=problem)


async def note_shortage(config: LiveFile[Config], tx: Transaction, event: CapacityEvent) -> None:
    """It counts from when it happened, so an event that comes late or again adds no time."""
    lifetimes = config.last_good().shortages
    seconds = {
        "capacity": lifetimes.capacity_seconds,
        "quota": lifetimes.quota_seconds,
        "preemption": lifetimes.preemption_seconds,
    }.get(event.data.kind)
    if seconds:
        # To the next whole second, so that a burst of the same news leaves the market as it is.
        expires_at = (event.time + timedelta(seconds=seconds + 1)).replace(microsecond=0)
        await store.mark(tx.db, event.data, event.workspace, expires_at)
