"""Searching a job's output."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from skybus._errors import InvalidRequestError
from skybus._resources import parse
from skybus._streams import LogGap
from skybus._transport import Query, Transport


@dataclass(frozen=True)
class LogHit:
    """A line that has the text."""

    task: int  # 0, but for a managed job of several tasks.
    attempt: int
    rank: int
    offset: int  # Where `text` starts in that rank's log.
    time: datetime
    text: str
    truncated: bool  # The line is long, and this is the part with the text.


class LogSearch:
    """Iterate for the hits, by task, attempt, rank and offset. It holds one page at a time."""

    def __init__(self, transport: Transport, job_path: str, text: str, options: Query) -> None:
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise InvalidRequestError("The text to search for is not valid UTF-8.")
        self.gaps: list[LogGap] = []  # What could not be searched, so far.
        self._transport = transport
        self._path = f"{job_path}/logs/search"
        self._query = {"text": text, "limit": 1000, **options}

    def __iter__(self) -> Iterator[LogHit]:
        self.gaps, after = [], None
        while True:
            page = self._transport.call("GET", self._path, {**self._query, "after": after})
            self.gaps += [parse(LogGap, gap) for gap in page["gaps"]]
            yield from (parse(LogHit, item) for item in page["items"])
            if (after := page["next"]) is None:
                return
