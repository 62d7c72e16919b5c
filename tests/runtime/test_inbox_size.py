"""The inbox does not grow for ever."""

import sqlalchemy as sa

from skybus_shared.runtime import topology

RECEIVE = sa.text(
    "INSERT INTO inbox (id, received_at) VALUES (:id, now() - make_interval(secs => :age))"
)


async def test_a_messages_id_is_forgotten_only_once_it_can_no_longer_be_delivered(start):
    service = await start(lambda service: None)
    kept_by_nats = topology.EVENT_RETENTION_SECONDS
    async with service.connection() as db:
        await db.execute(RECEIVE, {"id": "may come again", "age": kept_by_nats})
        await db.execute(RECEIVE, {"id": "long gone", "age": 2 * kept_by_nats})
        await service._forget_old_messages()
        assert (await db.scalars(sa.text("SELECT id FROM inbox"))).all() == ["may come again"]
