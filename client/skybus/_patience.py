"""Paces the retries while the server is away or busy."""

import time
from collections.abc import Callable

from skybus._errors import (
    RateLimitedError,
    SkybusError,
    UnavailableError,
)
from skybus._resources import Progress, Report

LONGEST_PAUSE = 1.0


class ServerAway(Exception):
    """The connection broke or the server is not ready, so the same call may work later."""


class ServerBusy(ServerAway):
    """The server did nothing, and asks for a pause."""

    def __init__(self, error: SkybusError, retry_after: str | None) -> None:
        super().__init__(error.message)
        self.hint = error.hint
        self.seconds = float(retry_after) if retry_after and retry_after.isdecimal() else 1.0


class Patience:
    """Paces the retries of one outage, and gives up when it has lasted too long."""

    def __init__(self, seconds: float, report: Report, is_stopped: Callable[[], bool]) -> None:
        self._is_stopped = is_stopped
        self._seconds = seconds
        self._report = report
        self._gives_up_at: float | None = None
        self._pause = 0.0

    def wait(self, cause: ServerAway) -> None:
        self._pace(cause)
        while self._is_stopped():  # A retry would start it again, against the user's wish.
            self._pace(ServerAway("The server was stopped."))

    def _pace(self, cause: ServerAway) -> None:
        if isinstance(cause, ServerBusy):
            self._hold_off(cause)
            return
        if self._gives_up_at is None:
            # The first retry is free: the server may only have closed an idle connection.
            self._gives_up_at = time.monotonic() + self._seconds
            return
        if time.monotonic() >= self._gives_up_at:
            raise UnavailableError(
                str(cause),
                "Work that it accepted goes on. Check the address if it is remote, "
                "else see `skybus api logs --server-logs`.",
            ) from None
        self._report(Progress("waiting", f"{cause} Trying again"))
        self._pause = min(2 * self._pause + 0.05, LONGEST_PAUSE)
        time.sleep(self._pause)

    def _hold_off(self, cause: ServerBusy) -> None:
        from random import uniform

        self._gives_up_at = self._gives_up_at or time.monotonic() + self._seconds
        if time.monotonic() + cause.seconds >= self._gives_up_at:
            raise RateLimitedError(str(cause), cause.hint) from None
        self._report(Progress("waiting", f"{cause} Waiting"))
        self._pause = cause.seconds + uniform(0.01, 0.25)  # So that threads do not return as one.
        time.sleep(self._pause)

    def recovered(self) -> None:
        if self._pause:
            self._report(Progress("waiting", ""))
        self._gives_up_at, self._pause = None, 0.0
