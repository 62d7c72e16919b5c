"""Runs services in this process, against the servers that the environment names."""

import asyncio
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from importlib import import_module

import asyncpg
import uvloop
from starlette.applications import Starlette

from skybus_shared.runtime import descriptors, json_logs, otlp, telemetry
from skybus_shared.runtime.bus import BusError
from skybus_shared.runtime.probes import Runnable, measure_loop_lag, probe_routes
from skybus_shared.runtime.settings import SettingError, Settings
from skybus_shared.runtime.topology import TopologyError
from skybus_shared.tls import Served
from skybus_standalone import garbage, http_servers, preparing
from skybus_standalone.packages import PACKAGES

log = logging.getLogger(__name__)

INIT = "init"
BALANCER = "load-balancer"  # It has no schema.
RUNNABLE = {**{str(name): PACKAGES[name] for name in PACKAGES}, BALANCER: "skybus_serve.balancer"}
_GATEWAY_ADDRESS = "127.0.0.1:46590"


def main(names: list[str]) -> int:
    if unknown := set(names) - {*RUNNABLE, INIT}:
        choices = ", ".join([*sorted(RUNNABLE), INIT])
        print(f"There is no service {min(unknown)!r}. Choose from: {choices}.", file=sys.stderr)
        return 2
    chosen = [name for name in RUNNABLE if name in names]
    try:
        settings = Settings.from_environment()
        otlp.set_aside_unusable()
        descriptors.allow_many_files()
        with garbage.loading():
            apps = [import_module(f"{RUNNABLE[name]}.app") for name in chosen]
            services = [app.build_app(settings) for app in apps]
        json_logs.log_as_json(settings.log_level)
        for warning in otlp.verdict().warnings:
            log.warning("%s", warning)
        uvloop.run(_run(settings, services, init=INIT in names))
    except (
        SettingError,
        BusError,
        TopologyError,
        OSError,
        asyncpg.PostgresError,
        asyncpg.InterfaceError,
    ) as error:
        print(f"Cannot run {', '.join(names)}: {error}", file=sys.stderr)
        return 1
    finally:
        telemetry.flush_traces()
    return 0


async def _run(settings: Settings, services: list[Runnable], *, init: bool) -> None:
    served = Served.named_in(settings.environ) if services else None
    names = [name for name in PACKAGES if init or any(each.name == name for each in services)]
    if names:
        await preparing.create_roles(settings, names)
    if init:
        await preparing.migrate(settings, PACKAGES)
        await preparing.create_streams(settings)
    if not services:
        return
    async with AsyncExitStack() as stack:
        servers = {}
        for variable, address, app in _sites(settings, services):
            tls = None if address.startswith(http_servers.PLAIN) else served
            server = http_servers.server_for(app, tls, settings.stop_seconds)
            servers[server] = stack.enter_context(http_servers.listen(variable, address))
        try:
            for service in services:
                await stack.enter_async_context(service.running())
        except Exception:
            await stack.aclose()  # Or each service that has started would wrap it in a group.
            raise

        def finish() -> None:
            for server in servers:
                server.finish()

        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, finish)
        for listener in servers.values():
            log.info("Listening on %s:%d", *listener.getsockname()[:2])
        stack.callback(asyncio.create_task(measure_loop_lag()).cancel)
        stack.callback(asyncio.create_task(garbage.collect()).cancel)
        await asyncio.gather(*(server.serve([listener]) for server, listener in servers.items()))


def _sites(settings: Settings, services: list[Runnable]) -> Iterator[tuple[str, str, Starlette]]:
    """Each app, with its address and the variable that sets it."""
    api = next((service.api for service in services if service.api), None)
    address = settings.environ.get("SKYBUS_LISTEN") or (_GATEWAY_ADDRESS if api else "127.0.0.1:0")
    # /metrics needs no token, so it can be kept off the port that users reach.
    apart = settings.environ.get("SKYBUS_METRICS_LISTEN")
    app = api or Starlette()
    app.router.routes.extend(probe_routes(services, with_metrics=not apart))
    yield "SKYBUS_LISTEN", address, app
    if apart:
        yield "SKYBUS_METRICS_LISTEN", apart, Starlette(routes=probe_routes(services))
