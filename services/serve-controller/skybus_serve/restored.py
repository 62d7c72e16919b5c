"""What the serve-controller does when its tables have come from a backup."""

import sqlalchemy as sa

from skybus_serve.tables import services
from skybus_shared import eras
from skybus_shared.contracts.base import now
from skybus_shared.runtime.transaction import Transaction


async def after_restore(tx: Transaction) -> list[str]:
    """A load balancer remembers routes that are newer than these, and would keep to them."""
    rows = (await tx.db.execute(sa.select(services.c.uid, services.c.state))).all()
    for uid, state in rows:
        if state.route:
            version = eras.first_version(now().timestamp())
            state.route = state.route.model_copy(update={"version": version})
            await tx.db.execute(sa.update(services).filter_by(uid=uid), {"state": state})
    if not rows:
        return []
    return [f"The services of then ({len(rows)}) are kept up again: see `skybus serve status`."]
