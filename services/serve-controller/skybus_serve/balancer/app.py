"""Wires the load balancer together. It needs NATS only for news, and Postgres not at all."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from time import monotonic

from nats.aio.msg import Msg
from prometheus_client import REGISTRY

from skybus_serve import reaching
from skybus_serve.balancer import memory
from skybus_serve.balancer.crew import Crew
from skybus_serve.balancer.front import Front, Keys
from skybus_serve.balancer.metrics import TrafficCollector
from skybus_serve.balancer.tunnels import Tunnels
from skybus_serve.proxy.orders import SiteReport
from skybus_serve.routes import ROUTES, ListRoutes, Report, Route, reports_of
from skybus_shared.contracts.base import SERVER, Refusal
from skybus_shared.runtime import roll_call, telemetry, wire
from skybus_shared.runtime.bus import BUS_ERRORS, Bus, BusError
from skybus_shared.runtime.config import Config, Serving, live_config
from skybus_shared.runtime.pipe import Pipe
from skybus_shared.runtime.settings import Settings
from skybus_shared.runtime.telemetry import Tracing
from skybus_shared.runtime.waiting import forever, woken

log = logging.getLogger(__name__)

_RESYNC_SECONDS = 30
_SETTINGS_SECONDS = 2
_STOP_SECONDS = 5  # For the last requests, within what a supervisor or Docker allows.
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Balancer:
    name = "load-balancer"
    api = None
    crew: Crew

    def __init__(self, settings: Settings) -> None:
        self._nats = settings.nats(self.name)
        self._environment = settings
        self._tracing = Tracing(self.name)
        self._config = live_config(settings.home.config_file, Config)
        self._routes_file = settings.home.routes_file
        self._bus: Bus | None = None
        self._fronts: dict[str, Front] = {}
        self._loops: dict[str, list[asyncio.Task[None]]] = {}
        self._closed: dict[str, float] = {}  # Services that are gone, and since when.
        self._unsaved = asyncio.Event()
        self.is_recalling = True  # The routes that it finds on disk as it starts.
        self.instance = settings.instance
        self.metrics_url: str | None = settings.environ.get("SKYBUS_SERVE_METRICS_URL")
        self.tunnels = Tunnels(self._open_tunnel)
        default_host = settings.environ.get("SKYBUS_SERVE_HOST") or "127.0.0.1"
        self.host = str(self.settings().host or default_host)

    def settings(self) -> Serving:
        return self._config.last_good().serve

    def bus(self) -> Bus:
        if self._bus is None or not self._bus.client.is_connected:
            raise Refusal("unavailable", "NATS is not answering.")
        return self._bus

    def url(self, scheme: str, port: int) -> str:
        host = self.settings().public_host or _OWN_ADDRESS.get(self.host, self.host)
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    def remember(self) -> None:
        self._unsaved.set()

    async def publish(self, service_uid: str, report: Report) -> None:
        with suppress(Refusal, *BUS_ERRORS):
            await self.bus().client.publish(reports_of(service_uid), wire.encode(report))

    async def trouble(self) -> str | None:
        """It is ready as long as it can serve, which it can without NATS once it has had news."""
        return None if self._bus or self._fronts else "NATS is unreachable"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        REGISTRY.register(TrafficCollector(self._fronts.values))
        try:
            async with asyncio.TaskGroup() as self._group:
                tunnel_server = await self.tunnels.serve()
                self.crew = Crew(self._group, self._hear)
                self.crew.resize(self.settings().workers)
                for route, keys in memory.load(self._routes_file):
                    self._follow(route, keys)
                self.is_recalling = False
                chores = self._save_routes, self._keep_spans, self._heed_settings
                with self._tracing.as_current():
                    self._repeat("", self._hear_routes, *chores)
                    log.info("The load balancer is running")
                yield
                for loop in (loop for loops in self._loops.values() for loop in loops):
                    loop.cancel()
                await self.crew.dismiss(within=_STOP_SECONDS)
                tunnel_server.close()
        finally:
            if self._bus:
                await self._bus.close()

    def _repeat(self, key: str, *steps: Callable[[], Awaitable[None]]) -> None:
        self._loops[key] = [
            self._group.create_task(forever(f"The load balancer's {step.__name__}", step))
            for step in steps
        ]

    async def _hear_routes(self) -> None:
        """Routes are pushed. They are also asked for, in case one was lost."""
        if self._bus is None:
            bus = Bus(self._nats, self.name)
            try:
                await bus.connect()
            except BusError as error:
                log.warning("The load balancer serves the routes that it had: %s", error)
                await bus.close()
                await asyncio.sleep(1)
                return
            await bus.client.subscribe(ROUTES, cb=self._receive)
            await roll_call.attend(bus, self._tracing, self._environment, self.trouble)
            self._bus = bus
        try:
            await self._resync(self._bus)
        except Refusal:
            await asyncio.sleep(1)
        else:
            await asyncio.sleep(_RESYNC_SECONDS)

    async def _resync(self, bus: Bus) -> None:
        asked_at, after, listed = monotonic(), None, set()
        while True:
            page = await bus.ask(ListRoutes(**SERVER, after=after), patience=0)
            for route in page.items:
                listed.add(route.uid)
                self._follow(route)
            if (after := page.next) is None:
                break
        for uid, front in list(self._fronts.items()):
            if uid not in listed and front.routed_at < asked_at:
                self._close(uid)
        self._closed = {u: at for u, at in self._closed.items() if at > asked_at - _RESYNC_SECONDS}

    async def _receive(self, raw: Msg) -> None:
        route, parent = wire.decode(Route, raw.data), (raw.headers or {}).get("traceparent")
        details = {"version": route.version, "replicas": len(route.targets)}
        with self._tracing.span("follow route", parent, details):
            self._follow(route)

    def _follow(self, route: Route, keys: Keys | None = None) -> None:
        front = self._fronts.get(route.uid)
        if route.port is None:
            self._close(route.uid)
        elif front:
            if route.version > front.route.version:
                self.remember()
            front.follow(route)
        elif route.uid not in self._closed:
            front = self._fronts[route.uid] = Front(self, route, keys)
            with telemetry.within(None):  # They outlast the request that made the service.
                self._repeat(route.uid, front.keep_step, front.report_step)
            self.remember()

    def _close(self, uid: str) -> None:
        self._closed[uid] = monotonic()
        if front := self._fronts.pop(uid, None):
            for loop in self._loops.pop(uid):
                loop.cancel()
            front.close()
            self.remember()

    def _hear(self, report: SiteReport) -> None:
        if front := self._fronts.get(report["uid"]):
            front.hear(report)

    def _open_tunnel(self, uid: str, replica: int) -> AbstractAsyncContextManager[Pipe]:
        front = self._fronts.get(uid)
        for target in front.route.targets if front else ():
            if front and target.id == replica:
                return reaching.tunnel(self.bus(), front.route, target.place)
        raise Refusal("not-found", "the replica is gone")

    async def _save_routes(self) -> None:
        await woken(self._unsaved, None)
        routes = [(front.route, front.keys) for front in self._fronts.values()]
        await asyncio.to_thread(memory.save, self._routes_file, routes)

    async def _keep_spans(self) -> None:
        await self._tracing.keeper.step(self.bus)

    async def _heed_settings(self) -> None:
        await asyncio.sleep(_SETTINGS_SECONDS)
        self.crew.resize(self.settings().workers)


def build_app(settings: Settings) -> Balancer:
    return Balancer(settings)
