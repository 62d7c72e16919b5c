"""Sends a cluster's commands to each service one at a time, in the order they were accepted.

On the bus a message can overtake another, and a late `down` would end the cluster of the next
launch. Each service has a line of its own, so that one that is away holds up no other.
A workspace's managed jobs and pools share one, as do its services.
"""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from skybus_gateway.records import Request
from skybus_gateway.tables import commands
from skybus_shared.contracts.base import Command
from skybus_shared.runtime import telemetry, topology, wire
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.tables import outbox
from skybus_shared.runtime.transaction import Transaction

OVERDUE = timedelta(seconds=5)
_LINE = ("workspace", "cluster_name", "service")
_IN_LINE = sa.select(commands.c.sequence).filter_by(**{key: sa.bindparam(key) for key in _LINE})
# The lock keeps the one ahead from leaving until it can see who is next.
_LAST = _IN_LINE.order_by(commands.c.sequence.desc()).limit(1).with_for_update(read=True)
_FIRST = (
    _IN_LINE.with_only_columns(commands).order_by(commands.c.sequence).limit(1).with_for_update()
)
_JOIN = sa.insert(commands).values(
    sent_at=sa.case((sa.bindparam("sent", type_=sa.Boolean), sa.func.now()))
)
_OF_REQUEST = commands.c.request_id == sa.bindparam("request")
_LEAVE = sa.delete(commands).where(_OF_REQUEST).returning(*commands.c[(*_LINE, "sent_at")])
_MARK_SENT = sa.update(commands).where(_OF_REQUEST).values(sent_at=sa.func.now())
_UNANSWERED = sa.select(commands.c.id, commands.c.service).where(
    commands.c.sent_at < sa.func.now() - OVERDUE, commands.c.id.not_in(sa.select(outbox.c.id))
)
_STALLED = (
    sa.select(*commands.c[_LINE])
    .group_by(*commands.c[_LINE])
    .having(sa.func.count(commands.c.sent_at) == 0)
)


async def join(tx: Transaction, request: Request, command: Command, command_id: str) -> None:
    """Sends the command now, or when its turn comes."""
    line = {
        "workspace": request.workspace,
        "cluster_name": request.cluster_name or "",
        "service": command.service,
    }
    message = {
        "id": command_id,
        "subject": command.bus_subject(),
        "body": wire.encode(command.model_copy(update={"request_id": request.id})),
        "traceparent": telemetry.traceparent(),
    }
    is_first = await tx.db.scalar(_LAST, line) is None
    row = {"request_id": request.id, "owner": request.owner, "sent": is_first}
    await tx.db.execute(_JOIN, line | message | row)
    if is_first:
        tx.outgoing.append(message)


async def leave(tx: Transaction, request_id: str) -> bool:
    """The request's command has been taken up, or is no longer wanted. Says if it was sent."""
    left = (await tx.db.execute(_LEAVE, {"request": request_id})).first()
    if left and left.sent_at:
        await _call_next(tx, left)
    return left is None or left.sent_at is not None


async def mend(service: Service) -> None:
    """Sends again what NATS has lost, so that no line waits for ever."""
    async with service.connection() as db:
        unanswered = (await db.execute(_UNANSWERED)).all()
        stalled = (await db.execute(_STALLED)).all()
    for owner in {row.service for row in unanswered}:
        if not await service.bus.worked_off(owner, [topology.COMMANDS], within=1):
            continue
        # Each was either handled, and its repeat is dropped, or lost.
        for row in unanswered:
            if row.service == owner:
                await _send_again(service, row.id)
    for line in stalled:  # The next in line was cancelled just as its turn came.
        async with service.transaction() as tx:
            await _call_next(tx, line)


async def _send_again(service: Service, command_id: str) -> None:
    async with service.transaction() as tx:
        taken = sa.delete(commands).filter_by(id=command_id).returning(commands)
        if row := (await tx.db.execute(taken)).first():
            _send(tx, row)
            await _call_next(tx, row)


async def _call_next(tx: Transaction, line: sa.Row[*tuple[Any, ...]]) -> None:
    first = (await tx.db.execute(_FIRST, {key: line._mapping[key] for key in _LINE})).first()
    if first and not first.sent_at:
        await tx.db.execute(_MARK_SENT, {"request": first.request_id})
        _send(tx, first)


def _send(tx: Transaction, row: sa.Row[*tuple[Any, ...]]) -> None:
    tx.outgoing.append({key: row._mapping[key] for key in ("id", "subject", "body", "traceparent")})
