"""Questions that every replica of a service answers, about itself."""

import asyncio
import logging
import os
import platform
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Literal, get_args

from nats.aio.msg import Msg
from prometheus_client import generate_latest

from skybus_shared import masking, versions
from skybus_shared.contracts.diagnostics import Process, Replica
from skybus_shared.runtime import json_logs, otlp, wire
from skybus_shared.runtime.bus import BUS_ERRORS, Bus
from skybus_shared.runtime.settings import Settings
from skybus_shared.runtime.telemetry import Tracing

log = logging.getLogger(__name__)
Question = Literal["spans", "health", "process"]

_ANSWER_SECONDS = 4  # A health check gives Postgres three.
_STRAGGLER_SECONDS = 0.1  # Nobody knows how many replicas there are.


async def attend(
    bus: Bus, tracing: Tracing, settings: Settings, trouble: Callable[[], Awaitable[str | None]]
) -> None:
    """Answers until the bus is closed."""

    async def answer(raw: Msg) -> None:
        question = raw.subject.rpartition(".")[2]
        if question not in get_args(Question):
            return
        if question == "spans":
            with suppress(*BUS_ERRORS):
                await tracing.keeper.flush(bus)
        replica = Replica(
            service=tracing.service,
            instance=settings.instance,
            version=versions.RELEASE,
            trouble=None if question == "spans" else await trouble(),
            warnings=otlp.verdict().warnings,
            process=_describe(settings) if question == "process" else None,
        )
        await bus.client.publish(raw.reply, wire.encode(replica))

    await bus.client.subscribe(_subject(tracing.service, "*"), cb=answer)


async def call(bus: Bus, services: Iterable[str], question: Question) -> list[Replica]:
    """The replicas that answer. A service that is not running costs no wait."""
    found: list[Replica] = []

    async def ask(service: str) -> None:
        answered = asyncio.Event()

        async def hear(raw: Msg) -> None:
            if raw.data:  # NATS itself answers, with nothing, when nobody listens.
                found.append(wire.decode(Replica, raw.data))
            answered.set()

        inbox = bus.client.new_inbox()
        with suppress(*BUS_ERRORS):
            async with bus.listening(inbox, hear), asyncio.timeout(_ANSWER_SECONDS):
                await bus.client.publish(_subject(service, question), reply=inbox)
                await answered.wait()
                await asyncio.sleep(_STRAGGLER_SECONDS)

    if bus.client.is_connected:
        await asyncio.gather(*map(ask, services))
    return found


def _subject(service: str, question: str) -> str:
    return f"skybus.qry.{service}.each.{question}"


def _describe(settings: Settings) -> Process:
    scrub = masking.Scrubber.for_installation(settings.home, settings.environ)
    return Process(
        pid=os.getpid(),
        python=platform.python_version(),
        platform=platform.platform(),
        environment=masking.environment(settings.environ),
        metrics=generate_latest().decode(),
        log=scrub(list(json_logs.recent)),
    )
