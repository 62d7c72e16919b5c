"""What each waiting line asks for. A pool's pass needs it of every line, so it is kept at hand."""

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs.managed.store import Blueprints
from skybus_jobs.pools.records import Ask
from skybus_shared.clashes import Clash

_LINES_KEPT = 100_000


class Asks:
    """Equal ones are one object, so that each is fitted to a worker only once in a pass."""

    def __init__(self, blueprints: Blueprints) -> None:
        self._blueprints = blueprints
        self._of_line: dict[tuple[str, int], Ask] = {}
        self._distinct: dict[tuple[str, bool, str | None], Ask] = {}

    async def of(self, db: AsyncConnection, job_uid: str, number: int) -> Ask:
        if ask := self._of_line.get((job_uid, number)):
            return ask
        if len(self._of_line) >= _LINES_KEPT:
            self._of_line, self._distinct = {}, {}
        step = (await self._blueprints.of(db, job_uid)).steps[number]
        alone, writer = step.clash is Clash.COPIES, f"{job_uid}/{number}" if step.clash else None
        alike = step.demand.model_dump_json(), alone, writer
        ask = self._distinct.setdefault(alike, Ask(step.demand, alone, writer))
        self._of_line[job_uid, number] = ask
        return ask
