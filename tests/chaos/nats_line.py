"""A service's line to NATS, which can be cut, or lose the service's acknowledgements."""

import re
from contextlib import contextmanager

from tests.long.valve import Valve

# In NATS's protocol only these two have a body, whose length is the last word of their line.
_PUBLISH = re.compile(rb"H?PUB (\S+) .*?(\d+)\r\n")


def frames(stream):
    """The whole frames at the start of what a client has sent, and the bytes that are left."""
    found, start = [], 0
    while end := stream.find(b"\n", start) + 1:
        if publish := _PUBLISH.fullmatch(stream, start, end):
            end += int(publish[2]) + len(b"\r\n")
        if end > len(stream):
            break
        found.append(stream[start:end])
        start = end
    return found, stream[start:]


def is_acknowledgement(frame):
    """With a body, it would ask for more time, or hand the message back."""
    return frame.startswith(b"PUB $JS.ACK.") and frame.endswith(b" 0\r\n\r\n")


class NatsLine(Valve):
    poll_seconds = 0.1

    def __init__(self, url):
        super().__init__(url)
        self.nats_url = f"{url.rpartition(':')[0]}:{self.server_address[1]}"
        self.connections = 0
        self._lost = None

    @contextmanager
    def losing_acknowledgements(self):
        """NATS then delivers again what has been handled. Yields a list of those that are lost."""
        self._lost = []
        try:
            yield self._lost
        finally:
            self._lost = None

    def sieve(self):
        self.connections += 1
        rest = b""

        def sift(data):
            nonlocal rest
            whole, rest = frames(rest + data)
            if (lost := self._lost) is None:
                return b"".join(whole)
            lost += filter(is_acknowledgement, whole)
            return b"".join(frame for frame in whole if not is_acknowledgement(frame))

        return sift
