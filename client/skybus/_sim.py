"""The calls about the simulated cloud."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from skybus._calls import Caller
from skybus._filters import listed
from skybus._resources import parse


@dataclass(frozen=True)
class SimInstance:
    id: str
    name: str  # The cluster that its tags name.
    status: str  # RUNNING, STOPPED, TERMINATED or PREEMPTED
    key: str  # The id of the node that it was launched for.
    region: str
    zone: str
    instance_type: str
    use_spot: bool
    hourly_price: float
    tags: dict[str, str]
    created_at: datetime
    reclaim_at: datetime | None
    ended_at: datetime | None
    cost: float  # Simulated dollars, so far.


class Sim(Caller):
    """The simulated cloud's own side. Get one as `Client.sim`."""

    def instances(self, *, ended: bool = False) -> list[SimInstance]:
        items = self._transport.pages("/sim/instances", {"ended": ended})
        return [parse(SimInstance, item) for item in items]

    def preempt(
        self, names: Iterable[str] | None = None, *, notice_seconds: float = 0
    ) -> list[SimInstance]:
        """Takes back the spot machines with these ids or of these clusters, or else all."""
        chosen = listed(names or ())
        body = {"names": chosen, "all": names is None, "notice_seconds": notice_seconds}
        answer = self._transport.call("POST", "/sim/preempt", body=body, wait=60)
        return [parse(SimInstance, item) for item in answer["items"]]
