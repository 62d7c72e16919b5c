"""One pass over a job's active tasks: read them, let `life` decide, and write it all at once."""

from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from skybus_jobs import attempts, holds, journal, metrics, tables
from skybus_jobs.managed import callbacks, expanding, graph, life, store, waits
from skybus_jobs.managed.records import JobRecord, Scene, Stage, TaskRecord, Turn
from skybus_jobs.pools.store import Asking
from skybus_jobs.records import MANAGED, Attempt
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.managed import MANAGED_SIGNAL, Blueprint, TaskEvent
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

_END_ATTEMPT = Prepared(
    sa.update(tables.attempts).where(
        tables.attempts.c.job_uid == sa.bindparam("task"),
        tables.attempts.c.epoch == sa.bindparam("number"),
    )
)


class Pass:
    def __init__(
        self, tx: Transaction, job: JobRecord, blueprint: Blueprint, *, resync: bool
    ) -> None:
        self.tx, self.job, self.blueprint = tx, job, blueprint
        self.resync = resync  # Everything is sent again, in case a command was lost.
        self.clusters: dict[str, Cluster | None] = {}  # Its own.
        self.look_at: datetime | None = None
        # For its pool to hear:
        self.leaving: list[str] = []
        self.asking: list[Asking] = []
        self.refused_by: dict[str, str] = {}

    def look_again(self, moment: datetime) -> None:
        self.look_at = min(moment, self.look_at or moment)

    async def take_turns(self, *, just_seated: bool = False) -> list[Turn]:
        db = self.tx.db
        turns = await store.turns(
            db, self.job.published.uid, self.blueprint, just_seated=just_seated
        )
        held = {hold.cluster_id for turn in turns for hold in turn.memory.holds}
        seats = {turn.seat.share.cluster_id for turn in turns if turn.seat and turn.seat.share}
        clusters = await holds.known(db, held | seats)
        self.clusters |= {cluster_id: clusters.get(cluster_id) for cluster_id in held}
        group = graph.group_of(self.blueprint, turns, clusters)
        scene = Scene(self.job, self.blueprint, clusters, now(), group)
        before = [(replace(t.task), t.memory.model_dump_json(), t.attempt) for t in turns]
        for turn in turns:
            turn.task.stage = Stage.ACTIVE
            life.advance(turn, scene)
            if turn.look_at:
                self.look_again(turn.look_at)
        changed = [
            turn.task
            for turn, (task, memory, _) in zip(turns, before, strict=True)
            if self._announce(turn, task) or turn.memory.model_dump_json() != memory
        ]
        await store.save_tasks(db, changed)
        marks = [
            (task.uid, mark)
            for turn, (task, *_) in zip(turns, before, strict=True)
            if (mark := waits.mark_of(turn, task, scene.now))
        ]
        await store.save_marks(db, marks)
        await self._order_attempts(scene, turns, [attempt for *_, attempt in before])
        await self._order_places(scene, turns)
        moved = [
            t for t, (task, *_) in zip(turns, before, strict=True) if t.task.status != task.status
        ]
        await callbacks.enqueue(self.tx, self.job.published, moved)
        is_alone = self.job.published.tasks.total == 1
        notes = [
            note if is_alone else f"Task {turn.task.name or turn.task.index}: {note}"
            for turn in turns
            for note in turn.notes
        ]
        await journal.write(self.tx, self.job.published.uid, notes)
        if self.blueprint.connected and group != graph.group_of(self.blueprint, turns, clusters):
            self.look_again(now())
        return turns

    def _announce(self, turn: Turn, before: TaskRecord) -> bool:
        """Returns whether the task has changed."""
        task = turn.task
        task.memory = before.memory = turn.memory
        if task == before:
            return False
        if replace(before, stage=task.stage) != task:
            task.version += 1
            metrics.note_task(self.tx, self.job, before, turn)
            verb = "changed" if task.status is before.status else task.status.lower()
            event = TaskEvent.of(verb, expanding.public(task, self.job, turn.step))
            self.tx.send(event, traceparent=self.job.traceparent)
            self.tx.signal(MANAGED_SIGNAL, task.job_uid)
        return True

    async def _order_attempts(
        self, scene: Scene, turns: list[Turn], before: list[Attempt | None]
    ) -> None:
        new: list[Attempt] = []
        changed: list[Attempt] = []
        for turn, was in zip(turns, before, strict=True):
            if (attempt := turn.attempt) is None or (attempt is was and not self.resync):
                continue
            (changed if was and was.id == attempt.id else new).append(attempt)
            order = expanding.assignment(attempt, turn, scene)
            self.tx.send(order, traceparent=None if attempt is was else self.job.traceparent)
        ended = [
            {"task": turn.task.uid, "number": turn.ended.number, "ending": turn.ended}
            for turn in turns
            if turn.ended
        ]
        await _END_ATTEMPT.run(self.tx.db, *ended)
        await attempts.add(self.tx.db, (MANAGED, self.job.published.uid), new)
        await attempts.save_orders(self.tx.db, changed)

    async def _order_places(self, scene: Scene, turns: list[Turn]) -> None:
        orders = [
            expanding.cluster_order(hold, turn, scene)
            for turn in turns
            for hold in (turn.memory.holds if self.resync else turn.orders)
        ]
        await holds.send(self.tx, (MANAGED, self.job.published.uid), orders)
        await holds.forget(self.tx.db, [gone for turn in turns for gone in turn.forgotten])
        self.leaving += [turn.task.uid for turn in turns if turn.leaves_seat]
        self.refused_by |= {own: why for turn in turns for own, why in turn.refused_by.items()}
        self.asking += [(t.task.uid, t.task.step, t.task.index) for t in turns if t.asks_seat]
