"""The two ways to a replica: straight to its address, or through its node's link."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address

from skybus_serve.routes import Place
from skybus_shared.contracts.base import Owned, new_id
from skybus_shared.contracts.tunnels import OpenTunnel, Port
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.pipe import Pipe

_DIRECT_SECONDS = 1.5  # Allows for one lost packet.


async def is_proven(place: Place) -> bool:
    """Whether its address leads to it. A private one may well lead to a stranger."""
    if not _is_one_host(place.address):
        return False
    with suppress(OSError, EOFError, UnicodeError):
        async with asyncio.timeout(_DIRECT_SECONDS):
            reader, writer = await asyncio.open_connection(place.address, place.proof_port)
            with closing(writer):
                return await reader.readexactly(len(place.proof)) == place.proof.encode()
    return False


def _is_one_host(address: str | None) -> bool:
    """A node may choose its address, and a name could lead to the server once it is proven."""
    try:
        return not ip_address(address or "").is_link_local
    except ValueError:
        return False


async def connect(place: Place) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    """For a place that is proven. Its server may still listen only on loopback."""
    with suppress(OSError):
        async with asyncio.timeout(_DIRECT_SECONDS):
            return await asyncio.open_connection(place.address, place.port)
    return None


@asynccontextmanager
async def tunnel(bus: Bus, owner: Owned, place: Place) -> AsyncIterator[Pipe]:
    """Raises a Refusal: `unavailable` if the link is, and else what the node said."""
    query = OpenTunnel(
        **owner.ownership(), id=new_id(), node_id=place.node_id, target=Port(port=place.port)
    )
    async with Pipe.open(bus, query.id, "gateway") as pipe:
        await bus.ask(query, patience=0)
        yield pipe
