"""Alerts and their delivery, which the alerts service owns."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from skybus_shared.contracts.base import Model, Owned, Page, Query

DESTINATION_NAME = r"^[A-Za-z0-9][-A-Za-z0-9_]{0,62}$"
Channel = Literal["webhook", "slack", "email"]
Condition = Literal[
    "job_failed",
    "deadline_at_risk",
    "budget",
    "idle_gpus",
    "leaked_machine",
    "dead_letter",
    "service_failed",
    "pool_failed",
]


class AlertStatus(StrEnum):
    WAITING = "WAITING"  # For its destination's next message.
    RETRYING = "RETRYING"
    DELIVERED = "DELIVERED"


class Alert(Owned):
    """One event, on its way to one destination."""

    number: int
    id: str = Field(description="Its event's.")
    destination: str
    condition: str = Field(description="`event` if only a rule's own event type matches it.")
    summary: str
    raised_at: datetime
    status: AlertStatus
    reason: str | None = Field(description="Why it has not been delivered.")
    message_id: str | None = Field(description="Of the message that carries it.")
    tries: int
    next_try_at: datetime | None
    delivered_at: datetime | None


class AlertDestination(Model):
    name: str
    channel: Channel | None = Field(description="None if it has left config.yaml.")
    status: Literal["OK", "FAILING", "REMOVED"]
    reason: str | None
    pending: int = Field(description="Alerts that it has yet to get.")
    next_try_at: datetime | None
    delivered_at: datetime | None = Field(description="When it last took a message.")


class AlertDestinations(Model):
    items: list[AlertDestination]
    config_error: str | None = Field(description="What is wrong with config.yaml.")


class AlertTest(Model):
    destination: str
    channel: Channel
    error: str | None = Field(description="None if it took the message.")


class AlertCount(Model):
    count: int


class ListAlerts(Query[Page[Alert]], to="alerts", name="list_alerts"):
    destination: str | None
    message_id: str | None
    pending: bool
    after: int | None
    limit: int


class ListDestinations(Query[AlertDestinations], to="alerts", name="list_destinations"):
    pass


class SendTestAlert(Query[Page[AlertTest]], to="alerts", name="send_test_alert"):
    """It is not stored or retried: its caller wants to know how it went."""

    seconds = 30

    destination: str | None  # None is each.


class RetryAlerts(Query[AlertCount], to="alerts", name="retry_alerts"):
    destination: str


class DiscardAlerts(Query[AlertCount], to="alerts", name="discard_alerts"):
    destination: str
