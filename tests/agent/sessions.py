"""The gateway's end of a `shell` or `sftp` channel."""

import asyncio
from collections import defaultdict

from skybus_shared.link.session_frames import NUMBER, Decoder, Kind, encode
from tests.waiting import LIMIT_SECONDS


class Session:
    def __init__(self, channel):
        self.channel = channel
        self.received = defaultdict(bytearray)
        self.out, self.err = self.received[Kind.STDOUT], self.received[Kind.STDERR]
        self._decoder = Decoder()

    @classmethod
    async def shell(cls, node, command=None, terminal=None, **variables):
        header = {"command": command, "terminal": terminal, "variables": variables}
        return cls(await node.open(kind="shell", **header))

    async def send(self, data, kind=Kind.STDIN):
        await self.channel.send(encode(kind, data))

    async def until(self, condition):
        async with asyncio.timeout(LIMIT_SECONDS):
            while not condition():
                data = await self.channel.receive()
                assert data, dict(self.received)
                for kind, payload in self._decoder.feed(data):
                    self.received[kind] += payload

    async def shows(self, text):
        await self.until(lambda: text in self.out)

    async def status(self):
        await self.until(lambda: self.received[Kind.EXIT])
        return NUMBER.unpack(self.received[Kind.EXIT])[0]
