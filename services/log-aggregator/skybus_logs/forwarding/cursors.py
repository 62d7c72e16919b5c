"""How much of each log is owed to each outside store."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_logs.policy import Policy
from skybus_logs.tables import cursors
from skybus_shared.runtime.log_config import StoreName
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

FORWARD = "forward"  # The kind of reconciler, keyed by a store's name.
GATHER_SECONDS = 1  # Lines that come within this long share a request.

is_behind = cursors.c.sent < cursors.c.owed
_OWE = Prepared(
    insert(cursors).on_conflict_do_update(
        index_elements=["log_id", "store"], set_={"owed": insert(cursors).excluded.owed}
    )
)


async def owe(tx: Transaction, policy: Policy, log_id: int, size: int) -> None:
    """With forwarding off, this costs no statement."""
    for name in policy.possible_stores():
        await _OWE.run(tx.db, {"log_id": log_id, "store": name, "owed": size})
        tx.wake(FORWARD, name, delay=GATHER_SECONDS)


async def behind(db: AsyncConnection, policy: Policy, log_id: int) -> list[int]:
    """Where each store that is in use, and lacks some of this log, has got to."""
    ours = cursors.c.log_id == log_id, cursors.c.store.in_(policy.possible_stores())
    return list(await db.scalars(sa.select(cursors.c.sent).where(*ours, is_behind)))


async def forget_unused(db: AsyncConnection, in_use: list[StoreName]) -> None:
    """While config.yaml has a mistake, output is owed to every store, just in case."""
    await db.execute(sa.delete(cursors).where(cursors.c.store.not_in(in_use), cursors.c.sent == 0))


async def forget(db: AsyncConnection, log_id: int) -> None:
    """For a log of which nothing is left. A store that is behind is still owed the mark."""
    await db.execute(sa.delete(cursors).where(cursors.c.log_id == log_id, ~is_behind))
