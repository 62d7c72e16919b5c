"""Finds the running tasks that have missed a message, by comparing notes with the provisioner.

A pass over each job would do that too, and ten thousand jobs would then keep a core busy.
"""

import sqlalchemy as sa

from skybus_jobs.records import MANAGED
from skybus_jobs.tables import managed_jobs
from skybus_shared.contracts.attempts import ENDED_STAGE, ListStandings, Standing
from skybus_shared.contracts.base import SERVER, Refusal, now
from skybus_shared.runtime.service import Service

SECONDS = 30
_AT_ONCE = 500
_OPEN = sa.text(f"""
    SELECT id, attempts.version, queues.version, (
        SELECT count(*) FROM progress WHERE attempt_id = id AND stage = {ENDED_STAGE}
    ), watcher_key
    FROM attempts JOIN queues USING (cluster_id)
    WHERE ending IS NULL AND watcher_kind = '{MANAGED}' AND id > :after ORDER BY id LIMIT {_AT_ONCE}
""")
_RESYNC = sa.update(managed_jobs).where(managed_jobs.c.uid == sa.bindparam("job"))


class Comparer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._differing: set[Standing] = set()

    async def __call__(self) -> None:
        """What differs only once is most likely a message on its way."""
        try:
            differing = await self._find_differing()
        except Refusal:
            return
        lasting = {differing[ours] for ours in self._differing.intersection(differing)}
        self._differing = set(differing) - self._differing
        for job_uid in lasting:
            async with self._service.transaction() as tx:
                await tx.db.execute(_RESYNC, {"job": job_uid, "resync_at": now()})
                tx.wake(MANAGED, job_uid)

    async def _find_differing(self) -> dict[Standing, str]:
        """Our own notes, each with its job's uid."""
        differing, after = dict[Standing, str](), ""
        while True:
            async with self._service.connection() as db:
                rows = (await db.execute(_OPEN, {"after": after})).all()
            if not rows:
                return differing
            query = ListStandings(**SERVER, attempt_ids=[row.id for row in rows])
            theirs = set((await self._service.bus.ask(query, patience=0)).items)
            ours = {Standing._make(row[:-1]): row.watcher_key for row in rows}
            differing |= {each: ours[each] for each in ours.keys() - theirs}
            after = rows[-1].id
