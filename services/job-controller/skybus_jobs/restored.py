"""What the job-controller does when its tables have come from a backup."""

import sqlalchemy as sa

from skybus_jobs.managed.records import Stage
from skybus_jobs.tables import tasks
from skybus_shared.runtime.transaction import Transaction

_UNFINISHED = sa.select(sa.func.count(tasks.c.job_uid.distinct())).where(
    tasks.c.stage != Stage.ENDED
)


async def after_restore(tx: Transaction) -> list[str]:
    if not (unfinished := await tx.db.scalar(_UNFINISHED)):
        return []
    return [
        f"Managed jobs that were unfinished then ({unfinished}) go on. One whose machine is gone "
        "recovers from its checkpoint, even if it has finished since: see `skybus jobs queue`."
    ]
