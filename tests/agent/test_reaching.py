"""An address is used only once the replica's own node has answered at it."""

import asyncio
from contextlib import closing

from skybus_agent.serving import Berth
from skybus_serve import reaching
from skybus_serve.routes import Place


async def test_a_stranger_at_a_replicas_address_is_not_taken_for_it():
    with closing(Berth(0, "a" * 32, shared_host=True)) as berth:
        asyncio.get_running_loop().add_reader(berth.nameplate, berth.show_nameplate)
        where = {"node_id": "n", "address": "127.0.0.1", "port": 1, "proof_port": berth.proof_port}
        assert await reaching.is_proven(Place(**where, proof="a" * 32))
        assert not await reaching.is_proven(Place(**where, proof="b" * 32))
        asyncio.get_running_loop().remove_reader(berth.nameplate)
    assert not await reaching.is_proven(Place(**where, proof="a" * 32))
