"""An administrator's word on machines that no record knows."""

import sqlalchemy as sa

from skybus_provisioner.sweeper import Sweeper
from skybus_provisioner.tables import installation, strays
from skybus_shared.contracts.base import Page, Refusal, now
from skybus_shared.contracts.inventory import SettleStrays, Stray
from skybus_shared.runtime.service import Service


async def settle(service: Service, sweeper: Sweeper, query: SettleStrays) -> Page[Stray]:
    """Answers with those that are now to be removed."""
    chosen = sa.update(strays).filter_by(removed_at=None).values(remove_now=True, remove_at=now())
    async with service.transaction() as tx:
        named = chosen.where(strays.c.instance_id.in_(query.remove)).returning(strays)
        found = [Stray.model_validate(row._mapping) for row in await tx.db.execute(named)]
        if unknown := set(query.remove) - {stray.instance_id for stray in found}:
            detail = f"There is no stray {min(unknown)[:100]!r}."
            raise Refusal("not-found", detail, "`skybus strays` lists them.")
        if query.resume:
            await tx.db.execute(sa.update(installation).values(holds_strays=False))
    sweeper.hurry()
    return Page[Stray](items=found)
