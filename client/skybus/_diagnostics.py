"""The calls about diagnostics."""

from skybus._calls import Calls


class Diagnostics:
    """Get one as `Client.diagnostics`."""

    def __init__(self, calls: Calls) -> None:
        self._transport = calls.transport
