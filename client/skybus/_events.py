"""The calls about events."""

from skybus._calls import Calls


class Events:
    """Get one as `Client.events`."""

    def __init__(self, calls: Calls) -> None:
        self._transport = calls.transport
