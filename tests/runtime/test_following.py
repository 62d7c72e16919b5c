"""The gateway's follower, on a real log-aggregator."""

from contextlib import aclosing

from skybus_gateway import following
from skybus_gateway.following import Follower, Idle, Source
from skybus_shared.contracts.base import Owned
from tests.runtime.aggregator import OURS
from tests.runtime.aggregator import aggregator as aggregator


async def test_a_quiet_log_is_said_to_be_idle_before_its_first_keep_alive(aggregator, monkeypatch):
    """A client that hears nothing between two outages takes them for one, and gives up."""
    monkeypatch.setattr(following, "_KEEP_ALIVE_SECONDS", float("inf"))
    source, looks = Source("quiet", 1, [0], ended=False), []

    async def look():
        looks.append(source)
        assert len(looks) == 1
        return source

    async with aggregator.running():
        follower = Follower(aggregator.service.bus, Owned(**OURS), source, look, ("job", "quiet"))
        async with aclosing(follower.records(follow=True)) as records:
            assert isinstance(await anext(records), Idle)
