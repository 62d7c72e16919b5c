"""The optimizer on a real Postgres, asked the same thing many times."""

import pytest

from skybus_optimizer.app import build_app
from skybus_provisioner.providers.sim.settings import OFFERS
from skybus_shared.contracts.base import Owned
from skybus_shared.contracts.placement import (
    Abilities,
    CapacityEvent,
    Demand,
    PlaceCluster,
    ProviderStatus,
    Shortage,
    UsePlan,
)
from skybus_shared.runtime import wire
from skybus_shared.spec import Resources

ASKER = {"owner": "ada", "workspace": "default"}


def question(cluster="c", offers=OFFERS, tried=(), free_only=False, **resources):
    cloud = ProviderStatus(
        name="acme", enabled=True, detail="", abilities=Abilities(spot=True), offers=offers
    )
    return PlaceCluster(
        **ASKER,
        cluster_id=cluster,
        question=0,
        demand=Demand(resources=[Resources(use_spot=True, **resources)]),
        providers=[cloud],
        tried=tried,
        free_only=free_only,
    )


async def test_an_answer_is_reused_only_while_all_that_it_rests_on_stands(settings, jetstream):
    service = build_app(settings())

    async def handle(message):
        handler, [received] = service.inbox.open(message.bus_subject(), wire.encode(message))
        async with service.transaction() as tx:
            await handler(tx, received)
            sent, tx.outgoing = tx.outgoing, []
        return sent and wire.decode(UsePlan, sent[0]["body"])

    async def zone_after_the_usual(changed):
        assert (await handle(question())).machine.zone == "east-a"
        machine = (await handle(changed)).machine
        return machine and machine.zone

    async with service.running():
        first, second = await handle(question("one")), await handle(question("two"))
        assert second == first.model_copy(update={"cluster_id": "two"})
        short = Shortage(kind="capacity", scope="zone", machine=first.machine, reason="none")
        western = [offer for offer in OFFERS if offer.regions == ["west"]]
        assert await zone_after_the_usual(question(region="europe")) == "europe-a"
        assert await zone_after_the_usual(question(offers=western)) == "west-a"
        assert await zone_after_the_usual(question(tried=[short])) == "east-b"
        assert await zone_after_the_usual(question(free_only=True)) is None
        assert await zone_after_the_usual(question()) == "east-a"
        await handle(CapacityEvent.of("refused", short, Owned(**ASKER), "one"))
        assert (await handle(question())).machine.zone == "east-b"


def test_offers_travel_packed():
    body = wire.encode(question())
    assert wire.decode(PlaceCluster, body) == question()
    assert len(body) < len(question().providers[0].model_dump_json()) / 5
    with pytest.raises(ValueError, match="cannot be unpacked"):
        PlaceCluster(**dict(question()) | {"providers": "AAAA"})
