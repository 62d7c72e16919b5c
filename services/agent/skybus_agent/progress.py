"""How far an attempt has come, as its runner writes that in the journal."""

from __future__ import annotations

import time
from typing import Any, Callable, NamedTuple

from skybus_agent.journal import Journal, State
from skybus_agent.keeper import Keeper
from skybus_shared.link.protocol import Outcome


class Ending(NamedTuple):
    outcome: Outcome
    exit_code: int | None = None
    reason: str | None = None


class Progress:
    def __init__(self, journal: Journal, keeper: Keeper, on_stored: Callable[[], None]) -> None:
        self.state = State(started_at=time.time(), begun=False)
        self._journal, self._keeper, self._on_stored = journal, keeper, on_stored

    def stage(self, **changes: Any) -> None:
        """They are written with the next update."""
        self.state = self.state._replace(**changes)

    def begin(self, what: str, **changes: Any) -> None:
        marks = self.state.marks
        if not marks or marks[-1][0] != what:
            marks = [*marks, (what, time.time())]
        self.update(marks=marks, **changes)

    def update(self, **changes: Any) -> None:
        self.stage(changed_at=time.time(), **changes)
        try:
            self._journal.save(self.state)
        except FileNotFoundError:
            self._keeper.vanish_if_off_record()
            raise
        self._on_stored()
