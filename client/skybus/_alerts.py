"""The calls about alerts. They are for admins."""

from dataclasses import dataclass
from datetime import datetime

from skybus._calls import Caller
from skybus._resources import Progress, parse
from skybus._transport import segment

TEST_SECONDS = 30


@dataclass(frozen=True)
class Alert:
    """One event, on its way to one destination."""

    id: str  # Its event's.
    destination: str
    condition: str
    summary: str
    owner: str
    workspace: str
    raised_at: datetime
    status: str  # WAITING, RETRYING or DELIVERED
    reason: str | None
    message_id: str | None
    tries: int
    next_try_at: datetime | None
    delivered_at: datetime | None


@dataclass(frozen=True)
class AlertDestination:
    name: str
    channel: str | None  # webhook, slack or email
    status: str  # OK, FAILING or REMOVED
    reason: str | None
    pending: int
    next_try_at: datetime | None
    delivered_at: datetime | None


@dataclass(frozen=True)
class AlertTest:
    destination: str
    channel: str
    error: str | None  # None if it took the message.


class Alerts(Caller):
    """Get one as `Client.alerts`."""

    def destinations(self) -> list[AlertDestination]:
        """A mistake in config.yaml is reported as a warning."""
        answer = self._transport.call("GET", "/alerts/destinations")
        if mistake := answer["config_error"]:
            self._report(Progress("warning", f"{mistake}\nEvents are kept until that is mended."))
        return [parse(AlertDestination, item) for item in answer["items"]]

    def test(self, destination: str | None = None) -> list[AlertTest]:
        """Sends one message now, to this destination or to each."""
        query = {"destination": destination}
        answer = self._transport.call("POST", "/alerts/test", query, wait=TEST_SECONDS)
        return [parse(AlertTest, item) for item in answer["items"]]

    def retry(self, destination: str) -> int:
        """Tries its pending alerts again without waiting, and returns how many they are."""
        return self._act(destination, "retry")

    def discard(self, destination: str) -> int:
        """Deletes its pending alerts, and returns how many they were."""
        return self._act(destination, "discard")

    def list(
        self,
        *,
        destination: str | None = None,
        message_id: str | None = None,
        pending: bool = False,
        limit: int | None = None,
    ) -> list[Alert]:
        """Newest first."""
        query = {"destination": destination, "message_id": message_id, "pending": pending}
        return [parse(Alert, i) for i in self._transport.pages("/alerts", query, limit)]

    def _act(self, destination: str, verb: str) -> int:
        path = f"/alerts/destinations/{segment(destination)}/{verb}"
        return int(self._transport.call("POST", path)["count"])
