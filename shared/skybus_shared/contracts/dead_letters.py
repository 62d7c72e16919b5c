"""Messages that a service could not handle, and set aside."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from skybus_shared.contracts.base import Event, Model, Owned, Query, ServiceName, now

Outcome = Literal["handled", "not_needed", "discarded", "settled_before"]


class DeadLetter(Owned):
    id: int
    service: ServiceName = Field(description="The one that could not handle it.")
    subject: str = Field(description="The NATS subject that it came on.")
    error: str = Field(description="What failed, and where. It quotes nothing of the message.")
    time: datetime = Field(default_factory=now, description="When it was set aside.")
    deliveries: int = 1
    size: int = Field(default=0, description="Of its body, in bytes.")
    message_id: str | None = None
    request_id: str | None = Field(default=None, description="It failed this. It is not replayed.")
    trace_id: str | None = None


class DeadLetterEvent(Event, noun="dead_letter", verbs=("added", "replayed", "discarded")):
    """A service set a message aside, or an admin dealt with it. It belongs to no user."""

    data: DeadLetter


class Settled(Model):
    letter: DeadLetter
    outcome: Outcome = Field(
        description="`not_needed`: a copy was handled, or it was withdrawn. "
        "`settled_before`: another call replayed or discarded it first."
    )


class SettleDeadLetter(Query[Settled]):
    """Every service answers this, for its own. Only the gateway may read the stream of them."""

    seconds = 20

    letter: DeadLetter
    key: str
    body: bytes
    traceparent: str | None
    replay: bool  # Otherwise it is discarded.

    @property
    def service(self) -> ServiceName:  # type: ignore[override]
        return self.letter.service

    @staticmethod
    def subject_at(service: ServiceName) -> str:
        return f"skybus.qry.{service}.settle_dead_letter"

    def bus_subject(self) -> str:
        return self.subject_at(self.service)
