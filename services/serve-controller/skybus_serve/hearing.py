"""Pushes a service's route to the load balancers, and keeps what each last reported."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic

from skybus_serve.routes import HEARTBEAT_SECONDS, ROUTES, Report, Route
from skybus_shared.runtime import wire
from skybus_shared.runtime.bus import BUS_ERRORS
from skybus_shared.runtime.service import Service

AGAIN_SECONDS = 1
_SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS
_OVERDUE_SECONDS = 5  # For one that owes a report: it is busy, or has been sent a route.
_MAX_NOTES = 200


class Balancers:
    def __init__(self, service: Service) -> None:
        self.notes: list[str] = []
        self._bus = service.bus
        # A standalone server starts its load balancer when this address is first called.
        self._bell = service.settings.environ.get("SKYBUS_SERVE_BELL")
        self._heard: dict[str, tuple[float, Report]] = {}  # Each until when it counts.
        self._pushed = 0, 0.0

    def hear(self, report: Report) -> Report | None:
        """Returns the same one's report before it."""
        last = self._heard.get(report.balancer)
        is_busy = report.held or any(report.in_flight.values())
        patience = _OVERDUE_SECONDS if is_busy else _SILENCE_SECONDS
        self._heard[report.balancer] = monotonic() + patience, report
        self.notes = [*self.notes, *report.notes][-_MAX_NOTES:]
        return last and last[1]

    def reports(self) -> list[Report]:
        moment = monotonic()
        self._heard = {name: heard for name, heard in self._heard.items() if heard[0] > moment}
        return [report for _, report in self._heard.values()]

    def seconds_to_next_loss(self) -> float:
        """Until a load balancer is given up, unless it reports."""
        return min((until for until, _ in self._heard.values()), default=inf) - monotonic()

    async def push(self, route: Route, traceparent: str | None) -> bool:
        """If that is called for. Says whether every load balancer is known to have it."""
        reports = self.reports()
        if reports and all(report.version >= route.version for report in reports):
            return True
        version, moment = self._pushed
        if route.version > version or monotonic() - moment >= AGAIN_SECONDS:
            self._pushed = route.version, monotonic()
            if self._bus.client.is_connected:
                due = monotonic() + _OVERDUE_SECONDS
                self._heard = {name: (min(t, due), last) for name, (t, last) in self._heard.items()}
                with suppress(*BUS_ERRORS):
                    headers = {"traceparent": traceparent} if traceparent else None
                    await self._bus.client.publish(ROUTES, wire.encode(route), headers=headers)
            if self._bell and not reports:
                await _ring(self._bell)
        return False


async def _ring(address: str) -> None:
    host, _, port = address.rpartition(":")
    with suppress(OSError):
        async with asyncio.timeout(1):
            (await asyncio.open_connection(host, int(port)))[1].close()
