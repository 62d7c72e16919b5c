"""What the serve-controller records for each command and event. The reconciler acts on it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import sqlalchemy as sa

from skybus_serve import life, store, updating
from skybus_serve.orders import KEEPER
from skybus_serve.records import SERVICE, Record, Scene, State, Turn, Waiter
from skybus_serve.tables import services
from skybus_shared import fit, pinning
from skybus_shared.contracts import serving
from skybus_shared.contracts.base import Command, Refusal, new_id, now
from skybus_shared.contracts.clusters import ClusterEvent, Note
from skybus_shared.contracts.jobs import JobEvent
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.contracts.serving import ModelService, ServiceEvent, ServiceStatus
from skybus_shared.runtime import telemetry
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.transaction import Transaction

Change = serving.UpdateService | serving.RollBackService | serving.ScaleService
_NOT_AGREED = "No price was agreed to; -y agrees."


async def create(config: LiveFile[Config], tx: Transaction, command: serving.CreateService) -> None:
    name, revision, taken = command.name, command.revision, await store.taken_ports(tx.db)
    if found := await store.lock(tx.db, workspace=command.workspace, name=name):
        _refuse_if_removed(found)
        hint = f"`skybus serve update {name} FILE` changes it."
        raise Refusal("conflict", f"There is a service named {name} already.", hint)
    _refuse_if_taken(revision.balancing.port, taken)
    port = revision.balancing.port or free_port(config.current().serve.first_port, taken)
    shown = ModelService(
        **command.ownership(),
        uid=new_id(),
        name=name,
        version=1,
        revision=1,
        revisions=[1],
        status=ServiceStatus.CONTROLLER_INIT,
        resources=fit.spell_demand(revision.mould.demand),
        scaling=revision.scaling,
        load_balancing_policy=revision.balancing.policy,
        created_at=now(),
    )
    state = State(
        size=revision.scaling.min_replicas, port=port, traceparent=telemetry.traceparent()
    )
    _answer_later(tx, state, command, "endpoint")
    row = shown.model_dump(include={"uid", "owner", "workspace", "name"})
    await tx.db.execute(
        sa.insert(services), row | {"state": state, "published": shown, "port": port}
    )
    await store.keep_revision(tx.db, Record(state, {1: revision}, shown), 1)
    await store.note(tx, shown.uid, [f"{command.owner} creates the service"])
    tx.send(ServiceEvent.of("created", shown))
    tx.wake(SERVICE, shown.uid)


def free_port(first: int, taken: set[int]) -> int:
    for port in range(first, 2**16):
        if port not in taken:
            return port
    raise Refusal("conflict", f"No port from {first} up is free.", "Lower serve.first_port.")


async def update(tx: Transaction, command: serving.UpdateService) -> None:
    async with _changing(tx, command) as turn:
        state = turn.state
        if (port := command.revision.balancing.port) and port != state.port:
            if state.is_port_known:
                detail = f"Service {command.name} has port {state.port}, where its clients look."
                raise Refusal("conflict", detail, f"For port {port}, start another service.")
            _refuse_if_taken(port, await store.taken_ports(tx.db))
            state.port = port
        state.last_revision += 1
        turn.record.revisions[state.last_revision] = command.revision
        turn.notes.append(f"{command.owner} updates it to revision {state.last_revision}")
        updating.begin(turn, state.last_revision, command.mode)


async def roll_back(tx: Transaction, command: serving.RollBackService) -> None:
    async with _changing(tx, command) as turn:
        number, name = command.revision or turn.state.fallback, command.name
        others = sorted(turn.record.revisions.keys() - {turn.state.revision})
        hint = (
            f"Name one of its other revisions: {', '.join(map(str, others))}." if others else None
        )
        if number is None:
            raise Refusal("conflict", f"No other revision of service {name} has worked.", hint)
        if number == turn.state.revision:
            raise Refusal("conflict", f"Service {name} is at revision {number} already.", hint)
        if number not in others:
            raise Refusal("not-found", f"Service {name} has no revision {number}.", hint)
        mounts = turn.record.revisions[number].mould.demand.volumes
        remade = {mount.name for mount in mounts if mount.terms}
        for volume in pinning.names_in(mounts):
            if volume in command.deleted_volumes and volume not in remade:
                detail = f"Revision {number} mounts volume {volume}, which has been deleted."
                raise Refusal("conflict", detail, "`skybus volumes apply` makes a new one.")
        if command.free_only and turn.record.may_cost(number):
            detail = f"The replicas of revision {number} may cost money."
            raise Refusal("conflict", detail, _NOT_AGREED)
        turn.notes.append(f"{command.owner} rolls it back to revision {number}")
        updating.begin(turn, number, command.mode)


async def scale(tx: Transaction, command: serving.ScaleService) -> None:
    async with _changing(tx, command) as turn:
        state, record, before = turn.state, turn.record, turn.record.current.scaling
        fewest = before.min_replicas if command.min_replicas is None else command.min_replicas
        most = before.max_replicas if command.max_replicas is None else command.max_replicas
        if fewest > most:
            detail = f"The fewest replicas, {fewest}, would be more than the most, {most}."
            raise Refusal("invalid", detail, "Give both limits.")
        if fewest < most and not before.has_target:
            detail = f"Service {command.name} has no target to scale by, so it needs a fixed size."
            raise Refusal(
                "invalid", detail, "Give one number, or add a replica_policy by an update."
            )
        grows = fewest > before.min_replicas or most > before.max_replicas
        if command.free_only and grows and record.may_cost(state.revision):
            detail = f"This would add replicas to service {command.name}, which may cost money."
            raise Refusal("conflict", detail, _NOT_AGREED)
        # The size is to hold also if an update that is under way is stopped.
        back = turn.state.fallback if state.is_updating else None
        for number in filter(None, (back, state.revision)):
            revision = record.revisions[number]
            limits = {"min_replicas": fewest, "max_replicas": most}
            changes = {"scaling": revision.scaling.model_copy(update=limits)}
            free_only = {"free_only": revision.free_only and command.free_only}
            record.revisions[number] = revision.model_copy(update=changes | free_only)
            await store.keep_revision(tx.db, record, number)
        life.forgive(turn)
        size = f"{fewest} to {most}" if fewest < most else most
        turn.notes.append(f"{command.owner} sets its replicas to {size}")


@asynccontextmanager
async def _changing(tx: Transaction, command: Change) -> AsyncIterator[Turn]:
    record = await _existing(tx, command)
    _refuse_if_removed(record)
    turn, state = Turn(record, Scene(now(), now())), record.state
    yield turn
    await store.keep_revision(tx.db, record, state.revision)
    await _record(tx, turn)
    if command.request_id:
        tx.send(
            AnswerRequest.to(command, command.request_id, done=True, model_service=record.published)
        )


async def remove(tx: Transaction, command: serving.RemoveService) -> None:
    turn = Turn(await _existing(tx, command), Scene(now(), now()))
    state, number = turn.state, command.replica
    chosen = [member for member in state.members if number in (None, member.id)]
    if number is None:
        state.is_removed = True
    elif not chosen and number not in (member.id for member in state.past):
        hint = f"`skybus serve status {command.name}` lists them."
        raise Refusal("not-found", f"Service {command.name} has no replica {number}.", hint)
    state.past = [member for member in state.past if member.id != number]
    for member in chosen:
        why = f"{command.owner} took {'it' if number else 'its service'} down"
        turn.dismiss(member, why, drains=bool(number) and not command.purge)
        if member.departure and command.purge:
            member.departure.purge, member.departure.is_released = True, False
    _answer_later(tx, state, command, number or "end")
    await _record(tx, turn)


def is_of_a_replica(event: ClusterEvent | JobEvent) -> bool:
    return (event.data.managed_by or "").startswith(KEEPER)


async def note_news(tx: Transaction, event: ClusterEvent | JobEvent) -> None:
    if uid := await store.know(tx.db, event.data):
        tx.wake(SERVICE, uid)


async def _existing(tx: Transaction, command: Change | serving.RemoveService) -> Record:
    if record := await store.lock(tx.db, workspace=command.workspace, name=command.name):
        command.require_right_to(f"Service {command.name}", record.published.owner)
        return record
    raise store.no_service(command.name)


async def _record(tx: Transaction, turn: Turn) -> None:
    turn.state.traceparent = telemetry.traceparent()
    await store.save(tx, turn.record)
    await store.note(tx, turn.record.published.uid, turn.notes)
    tx.wake(SERVICE, turn.record.published.uid)


def _answer_later(
    tx: Transaction, state: State, command: Command, awaits: Literal["endpoint", "end"] | int
) -> None:
    if request_id := command.request_id:
        waiter = Waiter(**command.ownership(), request_id=request_id, since=now(), awaits=awaits)
        state.waiters.append(waiter)
        doing = "Opening its endpoint" if awaits == "endpoint" else "Waiting for the machines to go"
        notes = [Note(time=now(), text=doing)]
        tx.send(AnswerRequest.to(command, request_id, done=False, notes=notes))


def _refuse_if_removed(record: Record) -> None:
    if record.state.is_removed:
        detail = f"Service {record.published.name} is being taken down."
        raise Refusal("conflict", detail, "`skybus serve status` shows what that waits for.")


def _refuse_if_taken(port: int | None, taken: set[int]) -> None:
    if port in taken:
        raise Refusal("conflict", f"Another service has port {port}.", "Choose another.")
