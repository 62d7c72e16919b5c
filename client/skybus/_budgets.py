"""The calls about budgets."""

from skybus._calls import Calls


class Budgets:
    """Get one as `Client.budgets`."""

    def __init__(self, calls: Calls) -> None:
        self._transport = calls.transport
