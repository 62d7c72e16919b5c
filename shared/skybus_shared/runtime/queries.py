"""Answers queries. Every query gets a reply, with a typed error if need be."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from nats.aio.msg import Msg

from skybus_shared.contracts.base import Model, Problem, Query, Refusal
from skybus_shared.runtime import metrics, wire
from skybus_shared.runtime.bus import BUS_ERRORS, PROBLEM_HEADER, QUERY_SECONDS, WORKING_HEADER, Bus
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.objects import StoreError
from skybus_shared.runtime.telemetry import Tracing

log = logging.getLogger(__name__)
Answerer = Callable[[Any], Awaitable[Model]]

_WORKING_SECONDS = 1


def problem_of(error: Exception, service: str) -> Problem:
    if isinstance(error, Refusal):
        return error.problem
    if isinstance(error, StoreError):
        log.warning("%s", error)
        return Problem(code="unavailable", detail=str(error), hint="Try again once it is mended.")
    if is_outage(error):
        log.warning("The %s's storage failed: %r", service, error)
        detail = f"The {service} cannot use its storage ({type(error).__name__})."
        return Problem(code="unavailable", detail=detail, hint="Try again shortly.")
    log.error("The %s failed", service, exc_info=error)
    detail = f"The {service} failed ({type(error).__name__})."
    return Problem(code="internal", detail=detail, hint="The server's log has the cause.")


class Queries:
    def __init__(self, service: str, bus: Bus, tracing: Tracing) -> None:
        self.answerers: dict[str, tuple[type[Query[Any]], Answerer]] = {}
        self._service = service
        self._bus = bus
        self._tracing = tracing

    async def receive(self, raw: Msg) -> None:
        if raw.subject in self.answerers:
            await self.answer(raw, *self.answerers[raw.subject])
        else:
            detail = f"The {self._service} does not know {raw.subject}."
            await self._refuse(raw, Problem(code="unsupported", detail=detail, hint="Upgrade it."))

    async def answer(self, raw: Msg, model: type[Query[Any]], answerer: Answerer) -> None:
        parent = (raw.headers or {}).get("traceparent")
        timer = metrics.QUERY_SECONDS.labels(self._service, model.__name__).time()
        with self._tracing.span(model.__name__, parent, keep=False), timer:
            is_slow = model.seconds > QUERY_SECONDS
            reassuring = asyncio.create_task(self._reassure(raw)) if is_slow else None
            try:
                body = wire.encode(await answerer(wire.decode(model, raw.data)))
            except Exception as error:
                await self._refuse(raw, problem_of(error, self._service))
            else:
                await self._bus.client.publish(raw.reply, body)
            finally:
                if reassuring:
                    reassuring.cancel()

    async def _reassure(self, raw: Msg) -> None:
        while True:
            await asyncio.sleep(_WORKING_SECONDS)
            with suppress(*BUS_ERRORS):
                await self._bus.client.publish(raw.reply, headers={WORKING_HEADER: "yes"})

    async def _refuse(self, raw: Msg, problem: Problem) -> None:
        headers = {PROBLEM_HEADER: str(problem.code)}
        await self._bus.client.publish(raw.reply, wire.encode(problem), headers=headers)
