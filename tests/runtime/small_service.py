"""The messages, handlers and table of the tests' own service."""

import sqlalchemy as sa

from skybus_shared.contracts.base import Command, Model, Query, Refusal
from tests.waiting import eventually

WHO = {"owner": "tester", "workspace": "default"}


class Say(Command, to="optimizer", name="say"):
    word: str


class Echo(Model):
    word: str


class Ask(Query[Echo], to="optimizer", name="ask"):
    word: str


async def write(tx, command):
    await tx.db.execute(sa.text("INSERT INTO done VALUES (:word)"), {"word": command.word})
    if command.word == "crash":
        raise RuntimeError("a bug")
    if command.word == "refuse":
        raise Refusal("conflict", "No.")


def wire_up(service):
    service.inbox.retry_delays = (0.01, 0.01)
    service.handle(Say, write)


async def send(service, *words, **fields):
    async with service.transaction() as tx:
        for word in words:
            tx.send(Say(**WHO, word=word, **fields))


async def column(service, statement):
    async with service.connection() as db:
        return list(await db.scalars(sa.text(statement)))


async def done(service):
    return sorted(await column(service, "SELECT word FROM done"))


async def settled(jetstream, left=0):
    async def is_drained():
        return (await jetstream.stream_info("SKYBUS_COMMANDS")).state.messages == left

    await eventually(is_drained)


async def has_done(service, *words):
    async def is_there():
        return set(words) <= set(await done(service))

    await eventually(is_there)
