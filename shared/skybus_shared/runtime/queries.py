"""Answers queries. Every query gets a reply, with a typed error if need be."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from skybus_shared.contracts.base import Model, Problem, Query, Refusal, title_of
from skybus_shared.runtime import metrics, wire
from skybus_shared.runtime.bus import (
    BUS_ERRORS,
    LEAVING_HEADER,
    PROBLEM_HEADER,
    QUERY_SECONDS,
    WORKING_HEADER,
    Bus,
)
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.objects import StoreError
from skybus_shared.runtime.telemetry import Tracing

log = logging.getLogger(__name__)
Answerer = Callable[[Any], Awaitable[Model]]

_AT_ONCE = 64
_WORKING_SECONDS = 1
_FINISH_SECONDS = 1


def problem_of(error: Exception, service: str) -> Problem:
    if isinstance(error, Refusal):
        return error.problem
    if isinstance(error, StoreError):
        log.warning("%s", error)
        return Problem(code="unavailable", detail=str(error), hint="Try again once it is mended.")
    if is_outage(error):
        log.warning("The %s's storage failed: %r", service, error)
        detail = f"The {title_of(service)} cannot use its storage ({type(error).__name__})."
        return Problem(code="unavailable", detail=detail, hint="Try again shortly.")
    log.error("The %s failed", service, exc_info=error)
    detail = f"The {title_of(service)} failed ({type(error).__name__})."
    return Problem(code="internal", detail=detail, hint="The server's log has the cause.")


class Queries:
    def __init__(self, service: str, bus: Bus, tracing: Tracing) -> None:
        self.answerers: dict[str, tuple[type[Query[Any]], Answerer]] = {}
        self._service = service
        self._bus = bus
        self._tracing = tracing
        self._subscription: Subscription | None = None
        self._in_hand: dict[asyncio.Task[None], Msg] = {}
        self._is_leaving = False
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def start(self) -> None:
        self._subscription = await self._bus.client.subscribe(
            f"skybus.qry.{self._service}.*", queue=self._service, cb=self._take
        )

    async def stop(self) -> None:
        """Answers what it has taken, or hands it back for another replica to answer."""
        subscription, self._subscription = self._subscription, None
        if subscription is None:
            return
        with suppress(*BUS_ERRORS):
            async with asyncio.timeout(_FINISH_SECONDS):
                await self._bus.drain(subscription)
        if self._in_hand:
            await asyncio.wait(self._in_hand, timeout=_FINISH_SECONDS)
        self._is_leaving = True
        if unfinished := dict(self._in_hand):
            for task in unfinished:
                task.cancel()
            for raw in unfinished.values():
                await self._hand_back(raw)
            await asyncio.wait(unfinished, timeout=_FINISH_SECONDS)  # Postgres may be frozen.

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

    async def _take(self, raw: Msg) -> None:
        if self._is_leaving:  # The drain ran out of time.
            await self._hand_back(raw)
        else:
            task = asyncio.create_task(self._answer_in_turn(raw))
            self._in_hand[task] = raw
            task.add_done_callback(self._in_hand.pop)

    async def _hand_back(self, raw: Msg) -> None:
        with suppress(*BUS_ERRORS):
            await self._bus.client.publish(raw.reply, headers={LEAVING_HEADER: "yes"})

    async def _answer_in_turn(self, raw: Msg) -> None:
        try:
            if raw.subject not in self.answerers:
                detail = f"The {title_of(self._service)} does not know {raw.subject}."
                problem = Problem(code="unsupported", detail=detail, hint="Upgrade it.")
                return await self._refuse(raw, problem)
            async with self._room:
                await self.answer(raw, *self.answerers[raw.subject])
        except BUS_ERRORS as error:
            log.warning("The answer to %s could not be sent: %r", raw.subject, error)

    async def _reassure(self, raw: Msg) -> None:
        while True:
            await asyncio.sleep(_WORKING_SECONDS)
            with suppress(*BUS_ERRORS):
                await self._bus.client.publish(raw.reply, headers={WORKING_HEADER: "yes"})

    async def _refuse(self, raw: Msg, problem: Problem) -> None:
        headers = {PROBLEM_HEADER: str(problem.code)}
        await self._bus.client.publish(raw.reply, wire.encode(problem), headers=headers)
