"""Takes the logs that a store lacks in turn, and moves each one's cursor once it has more."""

import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from skybus_logs import metrics, ordering, store
from skybus_logs.forwarding import lines
from skybus_logs.forwarding.cursors import GATHER_SECONDS, is_behind
from skybus_logs.forwarding.lines import Batch, Line, Tags
from skybus_logs.forwarding.target import Target, Undelivered, Unusable
from skybus_logs.policy import Policy
from skybus_logs.store import PACK, Log
from skybus_logs.tables import cursors, logs
from skybus_shared.contracts.base import now
from skybus_shared.logtext import gap_in_words
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.log_config import Logs
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.waiting import backoff

logger = logging.getLogger(__name__)

_LOGS_AT_ONCE = 4
_BATCH_BYTES = 256 * 1024
_UNFINISHED_LINE = timedelta(seconds=10)  # How long one may wait for its end.
_LONGEST_RETRY_SECONDS = 30
_owed = sa.select(cursors.c.sent, cursors.c.failures, logs).join(logs).where(is_behind)
_DUE = (
    _owed.where(cursors.c.store == sa.bindparam("name"), cursors.c.due_at <= sa.func.now())
    .order_by(cursors.c.due_at)
    .limit(_LOGS_AT_ONCE)
)
_NEXT = sa.select(sa.func.min(cursors.c.due_at) - sa.func.now()).where(
    is_behind, cursors.c.store == sa.bindparam("name")
)
_MOVE = (
    sa.update(cursors)
    .filter_by(log_id=sa.bindparam("log"), store=sa.bindparam("name"))
    .values(
        sent=sa.func.greatest(cursors.c.sent, sa.bindparam("to")),
        due_at=sa.func.now() + sa.bindparam("pause", type_=sa.Interval),
    )
)


class Forwarder:
    """Each log has its own retries, so one that a store will not take holds up no other."""

    def __init__(self, service: Service, objects: ObjectStore, policy: Policy) -> None:
        self._service, self._objects, self._policy = service, objects, policy
        self._environ: LiveFile[dict[str, str]] = LiveFile(
            service.settings.home.environment_file,
            lambda content: json.loads(content) if content else dict(service.settings.environ),
        )
        # A silent store must not use up the threads that files are read and written on.
        self._threads = ThreadPoolExecutor(2 * _LOGS_AT_ONCE, "forward")
        self._one_reader = asyncio.Lock()
        self._targets: dict[str, tuple[Logs, Target]] = {}
        self._troubles: dict[str, str] = {}

    async def forward(self, lease: Lease) -> float | None:
        name, section = lease.key, self._policy.section()
        if section is None:
            return _LONGEST_RETRY_SECONDS  # The mistake may be gone before the sweeper sees it.
        if name not in section.store:
            return None  # The sweeper wakes it when that changes.
        async with self._service.connection() as db:
            due = (await db.execute(_DUE, {"name": name})).all()
        went_well = []
        if due:
            target = await self._target(name, section)
            went_well = await asyncio.gather(*(self._pass(name, target, log) for log in due))
        async with self._service.connection() as db:
            wait = await db.scalar(_NEXT, {"name": name})
        if wait is None:
            return None
        return float(max(wait.total_seconds(), 0 if all(went_well) else GATHER_SECONDS))

    async def _pass(self, name: str, target: Target, log: Log) -> bool:
        counted = partial(metrics.FORWARDED.labels, name)
        batch = Batch([], log.sent)
        try:
            batch = await self._read(log)
            rejected = await self._send(target, _tags(log), batch.lines) if batch.lines else 0
        except (Undelivered, FileNotFoundError) as trouble:
            counted("failed").inc(len(batch.lines))
            self._complain(name, trouble)
            self._targets.pop(name, None)  # Its credentials may have been renewed by the next try.
            wait = backoff(log.failures + 3, longest=_LONGEST_RETRY_SECONDS)
            wait = max(wait, getattr(trouble, "wait", 0))
            await self._move(name, log, log.sent, pause=wait, failures=log.failures + 1)
            return False
        counted("sent").inc(len(batch.lines) - rejected)
        counted("rejected").inc(rejected)
        if log.failures and self._troubles.pop(name, None):
            logger.info("Logs are being forwarded to %s again", name)
        if rejected:
            logger.warning("%s rejected %d lines of job %s", name, rejected, log.job_uid)
        is_stuck = batch.stop == log.sent
        await self._move(name, log, batch.stop, pause=is_stuck * GATHER_SECONDS, failures=0)
        return True

    async def _read(self, log: Log) -> Batch:
        if gaps := ordering.gaps_at(log.sent, log.gaps):
            time = round(now().timestamp() * 1e6)
            marks = [
                Line(start, time, f"[skybus: {gap_in_words(log.rank, stop - start, cause)}]")
                for start, stop, cause in gaps
            ]
            return Batch(marks, gaps[-1].stop)
        end = ordering.stretch(log.sent, log.size, log.gaps).stop
        async with self._one_reader, self._service.connection() as db:
            stop = min(end, log.sent + _BATCH_BYTES)
            runs = await store.read_all(db, self._objects, log.id, log.sent, stop)
        if not runs:
            return Batch([], log.sent)
        is_quiet = now() - log.written_at > _UNFINISHED_LINE
        is_over = end < log.size or store.is_whole(log) or is_quiet
        return lines.cut(runs, is_last=stop == end and is_over)

    async def _send(self, target: Target, tags: Tags, some: list[Line]) -> int:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, target.send, tags, some)

    async def _move(self, name: str, log: Log, to: int, *, pause: float, failures: int) -> None:
        move = {"log": log.id, "name": name, "to": to, "failures": failures}
        async with self._service.transaction() as tx:
            await tx.db.execute(_MOVE, move | {"pause": timedelta(seconds=pause)})
            if to > log.sent and self._policy.limits().middle(log.size, log.gaps):
                tx.wake(PACK, str(log.id), delay=GATHER_SECONDS)  # Its cap has waited for this.

    async def _target(self, name: str, section: Logs) -> Target:
        if name not in self._targets or self._targets[name][0] != section:
            build = partial(self._build, name, section, self._environ.last_good())
            loop = asyncio.get_running_loop()
            self._targets[name] = section, await loop.run_in_executor(self._threads, build)
        return self._targets[name][1]

    def _build(self, name: str, section: Logs, users_environ: dict[str, str]) -> Target:
        # Imported here: they are slow to load, and most servers forward nothing.
        try:
            if name == "aws":
                from skybus_logs.forwarding.cloudwatch import CloudWatch

                return CloudWatch(section.aws, users_environ)
            from skybus_logs.forwarding.otlp import Otlp

            return Otlp(section.otlp, self._service.settings.environ)
        except Undelivered as trouble:
            return Unusable(str(trouble))

    def _complain(self, name: str, trouble: Exception) -> None:
        if self._troubles.get(name) != str(trouble):
            self._troubles[name] = str(trouble)
            logger.warning("Logs cannot be forwarded to %s, and are kept for it: %s", name, trouble)


def _tags(log: Log) -> Tags:
    own = {"user": log.owner, "workspace": log.workspace, "uid": log.job_uid}
    tags: Tags = log.tags.model_dump(exclude_none=True)
    return tags | own | {"attempt": log.attempt, "rank": log.rank}
