"""One service in a worker: who may come in, which replica they get, and how they wait for one."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Callable
from time import monotonic

from skybus_serve.proxy import choosing
from skybus_serve.proxy.backend import Backend
from skybus_serve.proxy.client_side import ClientSide
from skybus_serve.proxy.exchange import Exchange
from skybus_serve.proxy.orders import SiteOrder, SiteReport, digest_of
from skybus_serve.proxy.tally import Tally

_LOOK_SECONDS = 0.1  # While requests are held and a replica rests.
_WAITED = "and this request has waited for as long as it may"


class Site:
    def __init__(self, order: SiteOrder, report_soon: Callable[[], None]) -> None:
        self.order = order
        self.clients: set[ClientSide] = set()
        # Until when each may finish its TLS handshake. Nothing tells us of one that fails.
        self.newcomers: dict[ClientSide, float] = {}
        self.tally = Tally()
        self.report_soon = report_soon
        self.is_closing = False
        self._affinity_header = b""
        self._backends: dict[int, Backend] = {}
        self._taking: list[Backend] = []
        self._held: dict[Exchange, None] = {}
        self._look: asyncio.TimerHandle | None = None
        self._troubles: dict[str, str] = {}
        self._turn = 0
        self._has_turned_away = False  # Since the last sweep.

    @property
    def is_in_use(self) -> bool:
        return bool(self.clients or self.newcomers)

    def follow(self, order: SiteOrder) -> None:
        self.order, known, self._backends = order, self._backends, {}
        self._affinity_header = (order["affinity_header"] or "").lower().encode()
        for wanted in order["backends"]:
            backend = known.pop(wanted["id"], None) or Backend(order["uid"], wanted["id"])
            backend.follow(wanted, order["tunnels"])
            self._backends[backend.id] = backend
        self._taking = [backend for backend in self._backends.values() if backend.takes_requests]
        for backend in known.values():
            backend.takes_requests = False
            backend.close_idle(float("inf"))
        for client in list(self.clients) if known else ():
            if (exchange := client.exchange) and exchange.backend in known.values():
                exchange.replica_failed("it is gone")
        self.release_held()

    def admit(self, exchange: Exchange) -> None:
        if (digest := self.order["token_digest"]) is not None:
            scheme, _, token = exchange.named.get(b"authorization", b"").partition(b" ")
            given = digest_of(token.strip(), self.order["uid"])
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, digest):
                exchange.refuse(401, "Send the service's token, as `Authorization: Bearer TOKEN`.")
                return
        now = exchange.arrived_at = monotonic()
        exchange.is_counted = True
        self.tally.begin(now)
        self.dispatch(exchange, now)

    def candidates(self, exchange: Exchange, now: float) -> list[Backend]:
        tried = exchange.tried
        usable = [
            each
            for each in self._taking
            if each.rests_until <= now and each.scout is None and each not in tried
        ]
        if exchange.unreached:  # Else it could go round those that never answer without end.
            fresh = [each for each in usable if each not in exchange.unreached]
            return fresh if fresh or self._is_overdue(exchange, now) else usable
        return usable

    def dispatch(self, exchange: Exchange, now: float) -> None:
        if candidates := self.candidates(exchange, now):
            self._turn += 1
            policy, key = self.order["policy"], exchange.named.get(self._affinity_header)
            exchange.send_to(choosing.choose(candidates, policy, self._turn, key), now)
        elif exchange.tried:
            self.note_trouble(exchange.tried[-1], "a request failed: it closed the connection")
            exchange.refuse(502, "The replica closed the connection, and no other is ready.")
        elif len(self._held) >= self.order["max_held"] or not self.order["hold_seconds"]:
            self._turn_away(exchange, "and no more requests can wait for one")
        elif self._is_overdue(exchange, now):
            self._turn_away(exchange, _WAITED)
        else:
            if not self._held:
                self.report_soon()
            self._held[exchange] = None
            self._look_again()

    def release_held(self) -> None:
        now = monotonic()
        for exchange in list(self._held):
            if exchange not in self._held:
                continue
            if self.candidates(exchange, now):
                del self._held[exchange]
                self.dispatch(exchange, now)
                exchange.client.adjust_reading()
            elif self._is_overdue(exchange, now):
                self._turn_away(exchange, _WAITED)
        self._look_again()

    def forget(self, exchange: Exchange, status: int) -> None:
        self.tally.answers[status] += 1
        if exchange.is_counted:
            self.tally.end(monotonic())
        if self._held:
            self._held.pop(exchange, None)

    def note_trouble(self, backend: Backend, why: str) -> None:
        if not self._troubles and backend.failures == 1:
            self.report_soon()
        self._troubles[str(backend.id)] = why

    def sweep(self) -> None:
        """Timers for each request would cost more than this look at all of them."""
        now, limit = monotonic(), self.order["stream_timeout"]
        self._has_turned_away = False
        self.newcomers = {client: end for client, end in self.newcomers.items() if end > now}
        for client in list(self.clients):
            exchange = client.exchange
            if exchange is None:
                client.close_if_idle(now)
            elif exchange.is_switched:
                continue
            elif client.has_left_unheard():
                client.reset()
            elif exchange.replica and now - exchange.active_at > limit:
                exchange.time_out(limit)
        for backend in self._backends.values():
            backend.close_idle(now)
        self.release_held()

    def close(self) -> None:
        self.is_closing = True
        self.follow({**self.order, "backends": [], "hold_seconds": 0})
        for client in list(self.clients):
            client.close()

    def report(self, error: str | None) -> SiteReport:
        troubles, self._troubles = self._troubles, {}
        return SiteReport(
            uid=self.order["uid"],
            number=self.order["number"],
            counts=self.tally.take(),
            in_flight={str(b.id): b.in_flight for b in self._backends.values() if b.in_flight},
            held=len(self._held),
            troubles=troubles,
            error=error,
        )

    def _is_overdue(self, exchange: Exchange, now: float) -> bool:
        return now - exchange.arrived_at >= self.order["hold_seconds"]

    def _turn_away(self, exchange: Exchange, why: str) -> None:
        if not self._has_turned_away:  # A flood of requests must not be one of reports.
            self._has_turned_away = True
            self.report_soon()
        self._troubles[""] = "requests were turned away, with no replica ready"
        exchange.refuse(503, f"Service {self.order['name']} has no replica ready, {why}.")

    def _look_again(self) -> None:
        def look() -> None:
            self._look = None
            self.release_held()

        if self._held and self._taking and not self._look:
            self._look = asyncio.get_running_loop().call_later(_LOOK_SECONDS, look)
