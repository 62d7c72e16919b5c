"""Lets nats-py outlast a write to a connection that has just broken.

asyncio drops such a write, and tells of the break at the next read or drain. uvloop raises
RuntimeError instead, which ends whichever of nats-py's tasks made it, or comes out of a publish.
"""

from collections.abc import Iterable

import nats.aio.client
from nats.aio.transport import TcpTransport


class _Transport(TcpTransport):
    def write(self, payload: bytes) -> None:
        self.writelines([payload])

    def writelines(self, payload: Iterable[bytes]) -> None:
        assert self._io_writer is not None
        if not self._io_writer.is_closing():
            self._io_writer.writelines(payload)


def install() -> None:
    """nats-py has no option for it."""
    vars(nats.aio.client)["TcpTransport"] = _Transport
