"""How busy the nodes are, as their agents report it."""

from datetime import datetime

from pydantic import Field

from skybus_shared.contracts.base import Event, Owned


class IdleGpus(Owned):
    cluster_id: str
    cluster: str
    gpus: int = Field(description="How many of its GPUs are idle.")
    idle_since: datetime
    hourly_price: float = Field(description="Dollars, for the whole cluster.")


class GpuEvent(Event, noun="gpu"):
    """Verbs: idle, and busy once they are used again."""

    data: IdleGpus
