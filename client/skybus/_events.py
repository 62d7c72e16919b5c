"""The calls about events."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from skybus._calls import Caller
from skybus._errors import EventsMissedError, UnavailableError, WaitTimeoutError, from_problem
from skybus._filters import listed
from skybus._patience import ServerAway
from skybus._resources import Json, Progress, Report, When, parse
from skybus._transport import Query, Transport

HEARTBEAT_SECONDS = 10  # The server is never silent for longer.


@dataclass(frozen=True)
class Event:
    id: str
    type: str  # skybus.NOUN.VERB
    subject: str  # The entity's id.
    time: datetime
    entityversion: int
    owner: str
    workspace: str
    data: Json  # The entity's whole state.
    cloudevent: Json  # All of it, as it was sent.
    position: str  # Pass as `after` to go on after this event.


@dataclass(frozen=True)
class SubscriberAccess:
    url: str
    stream: str


class Events(Caller):
    """Get one as `Client.events`."""

    def stream(
        self,
        types: str | Iterable[str] = (),
        *,
        follow: bool = False,
        name: str | None = None,
        owner: str | None = None,
        all_workspaces: bool = False,
        since: When | None = None,
        after: str | None = None,
        allow_gaps: bool = False,
        timeout: float | None = None,
    ) -> "EventStream":
        """With no `since` or `after`, all that are kept; or with `follow`, those to come."""
        query = {
            "type": listed(types),
            "follow": follow,
            "name": name,
            "owner": owner,
            "all_workspaces": all_workspaces,
            "since": since,
        }
        return EventStream(self._transport, self._report, query, after, allow_gaps, timeout)

    def asyncapi(self) -> Json:
        return self._transport.call("GET", "/events/asyncapi")

    def credentials(self) -> SubscriberAccess:
        """For an outside subscriber to read every workspace's events from NATS. For admins."""
        return parse(SubscriberAccess, self._transport.call("GET", "/events/credentials"))


class EventStream:
    """Iterate over it. A broken connection loses and repeats nothing.

    Where events are missing it raises EventsMissedError; iterating again goes on after the gap.
    """

    def __init__(
        self,
        transport: Transport,
        report: Report,
        query: Query,
        position: str | None,
        allow_gaps: bool,
        timeout: float | None,
    ) -> None:
        self.position = position
        self._transport, self._report, self._query = transport, report, query
        self._allow_gaps = allow_gaps
        self._deadline = float("inf") if timeout is None else time.monotonic() + timeout

    def __iter__(self) -> Iterator[Event]:
        patience = self._transport.patience()
        while True:
            try:
                for frame in self._connect():
                    if frame.get("event") == "problem":
                        error = from_problem(json.loads(frame["data"]))
                        is_passing = isinstance(error, UnavailableError)
                        raise ServerAway(error.message) if is_passing else error
                    patience.recovered()
                    self.position = frame.get("id", self.position)
                    if frame.get("event") == "gap":
                        self._missed(json.loads(frame["data"])["detail"])
                    elif "data" in frame and "event" not in frame:
                        sent = json.loads(frame["data"])
                        yield parse(Event, sent | {"cloudevent": sent, "position": self.position})
                return
            except ServerAway as away:
                self._transport.close()  # By the next try, its port may be another server's.
                self._seconds_left()
                patience.wait(away)

    def _missed(self, detail: str) -> None:
        if not self._allow_gaps:
            raise EventsMissedError(detail, "Read the present state again, and then go on.")
        self._report(Progress("warning", f"{detail} Going on from the oldest that is left."))

    def _connect(self) -> Iterator[dict[str, str]]:
        query = {**self._query, "after": self.position}
        silence = min(self._transport.timeout + HEARTBEAT_SECONDS, self._seconds_left())
        with self._transport.open("GET", "/events", query, timeout=silence) as reply:
            frame: dict[str, str] = {}
            while (line := reply.body.readline()).endswith(b"\n"):
                if line != b"\n":
                    field, _, value = line[:-1].decode().partition(": ")
                    frame[field] = value
                    continue
                yield frame
                if frame.get("event") == "end":
                    reply.body.read()  # Leaves the connection fit for the next call.
                    return
                frame = {}
                reply.socket.settimeout(min(silence, self._seconds_left()))
        raise ServerAway("The server hung up in the middle of the events.")

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise WaitTimeoutError("The time to wait for events is over.")
        return left
