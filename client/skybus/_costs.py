"""The calls about costs."""

from skybus._calls import Calls


class Costs:
    """Get one as `Client.costs`."""

    def __init__(self, calls: Calls) -> None:
        self._transport = calls.transport
