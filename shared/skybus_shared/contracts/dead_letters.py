"""Messages that a service could not handle, and set aside."""

from skybus_shared.contracts.base import Event, Owned, ServiceName


class DeadLetter(Owned):
    id: int
    service: ServiceName
    subject: str
    error: str


class DeadLetterEvent(Event, noun="dead_letter"):
    """Verbs: added, replayed, discarded."""

    data: DeadLetter
