"""Whether this node's files go straight to and from the server's bucket, or through the link.

What one step or saver finds out is kept for the others, so that a node waits for a bucket that it
cannot reach only once.
"""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, NamedTuple

from skybus_agent.direct_calls import Calls, Failed
from skybus_shared.link.leftovers import read_json, write_json
from skybus_shared.link.protocol import Located, SaveReply, StoreAddress

UNREACHED_SECONDS = 3600  # Until it tries again...
BROKEN_SECONDS = 60  # ...or this, if it has used that bucket before.
# In the state folder, where we work.
_FINDINGS, _TOLD = Path("direct.json"), Path("direct-told.json")
_MOST_TOLD = 1000
_NEAR_SECONDS = 0.005


class Findings(NamedTuple):
    origin: str = ""
    has_worked: bool = False
    round_trip: float | None = None  # Seconds. None until it has been reached, and after a failure.
    shunned_until: float = 0
    why: str = ""


class Route:
    attempt = ""  # Its runner sets this, and the steps and savers that it forks inherit it.

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._found = say, Findings()

    @property
    def is_far(self) -> bool:
        """Once it is open: whether the bucket is outside this node's region or site."""
        return (self._found.round_trip or 0) > _NEAR_SECONDS

    def open(self, offer: Located | SaveReply) -> Calls | None:
        """None means the link. Otherwise `close` must follow."""
        if "obstacle" in offer:
            self._tell(offer["obstacle"])
        return self._reach(offer["store"]) if "store" in offer else None

    def close(self, calls: Calls, failure: Failed | None = None) -> None:
        calls.close()
        if failure:
            self._give_up(failure, has_worked=calls.has_worked)
        elif calls.has_worked and not self._found.has_worked:
            self._remember(has_worked=True)

    def blame(self, failure: Failed) -> None:
        """After `close`, for a failure that has turned out to be the bucket's."""
        self._give_up(failure, has_worked=False)

    def _reach(self, store: StoreAddress) -> Calls | None:
        known = Findings(*read_json(_FINDINGS) or ())
        self._found = known if known.origin == store["origin"] else Findings(store["origin"])
        if time.time() < self._found.shunned_until:
            self._tell(self._found.why)
            return None
        try:
            calls = Calls(store)
            if self._found.round_trip is None:
                self._remember(round_trip=calls.probe())
        except Failed as failure:
            self._give_up(failure, has_worked=False)
            return None
        calls.has_worked = self._found.has_worked
        return calls

    def _give_up(self, failure: Failed, *, has_worked: bool) -> None:
        has_worked = has_worked or self._found.has_worked
        cause = str(failure).rstrip(".")
        why = f"This node cannot use the object store at {self._found.origin}: {cause}."
        until = time.time() + (BROKEN_SECONDS if has_worked else UNREACHED_SECONDS)
        self._remember(has_worked=has_worked, round_trip=None, why=why, shunned_until=until)
        self._tell(why)

    def _remember(self, **changes: Any) -> None:
        self._found = self._found._replace(**changes)
        _keep(_FINDINGS, self._found)

    def _tell(self, why: str) -> None:
        """Once for each attempt."""
        told = read_json(_TOLD) or []
        if self.attempt not in told:
            _keep(_TOLD, [*told[-_MOST_TOLD:], self.attempt])
            self._say(f"files go through the server, which is slower. {why}")


def _keep(path: Path, value: object) -> None:
    with suppress(OSError):  # A full disk must not stand in the way of a save.
        write_json(path, value)
