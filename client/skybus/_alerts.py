"""The calls about alerts."""

from skybus._calls import Calls


class Alerts:
    """Get one as `Client.alerts`."""

    def __init__(self, calls: Calls) -> None:
        self._transport = calls.transport
