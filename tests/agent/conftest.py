import pytest

from tests.agent.stand_in import StandIn
from tests.waiting import alive


@pytest.fixture
async def node(tmp_path):
    """A node with a home path that is spaced, quoted and too long for a Unix socket."""
    home = tmp_path / ("the node's home " + "x" * 100)
    home.mkdir()
    stand_in = StandIn(home)
    yield stand_in
    await stand_in.close()
    assert stand_in.link is None or not alive(stand_in.hello["pid"])
    log = stand_in.state / "agent.log"
    assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
