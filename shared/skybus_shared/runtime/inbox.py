"""Takes messages off the streams, and has each one handled exactly once or set aside."""

import asyncio
import logging
import zlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from nats.aio.msg import Msg
from pydantic import ValidationError

from skybus_shared.contracts.base import Command, Message, Problem, Refusal, now, title_of
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.runtime import metrics, telemetry, wire
from skybus_shared.runtime.bus import BUS_ERRORS, ID_HEADER, Bus
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.dead_letters import MARK, Shelf, Unhandled
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.telemetry import Tracing
from skybus_shared.runtime.topology import ACK_WAIT_SECONDS
from skybus_shared.runtime.transaction import Transaction
from skybus_shared.runtime.waiting import Pace, woken

log = logging.getLogger(__name__)
Handler = Callable[[Transaction, Any], Awaitable[None]]

RETRY_DELAYS = (0.2, 1.0, 5.0, 20.0)
LATE = timedelta(seconds=1)  # A message this old has waited out an outage, or a backlog.
_FULL_BATCH = 24
_MAX_DELIVERIES = 25  # For a message that kills the process before it can fail.
# Two batches would lock the same rows in different orders, and deadlock.
_TAKE_TURN = Prepared("SELECT pg_advisory_xact_lock(hashtext('skybus.inbox.' || current_schema))")


@dataclass
class _Delivery:
    id: str | None  # None for messages that are harmless to repeat.
    traceparent: str | None
    messages: list[Message]
    handler: Handler
    done: asyncio.Future[str] = field(default_factory=asyncio.Future)


class Inbox:
    """Messages that arrive during one transaction all share the next. Replicas take turns."""

    def __init__(
        self,
        service: str,
        bus: Bus,
        tracing: Tracing,
        transaction: Callable[[], AbstractAsyncContextManager[Transaction]],
    ) -> None:
        self.handlers: dict[str, tuple[type[Message], Handler]] = {}
        self.filters: dict[str, Callable[[Any], bool]] = {}
        self.retry_delays: tuple[float, ...] = RETRY_DELAYS
        self.ran_late = False
        self.finished = 0  # Deliveries, however they ended.
        self._service = service
        self._bus = bus
        self._tracing = tracing
        self._transaction = transaction
        self._waiting: list[_Delivery] = []
        self._arrived = asyncio.Event()
        self._pace = Pace()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def open(self, subject: str, body: bytes) -> tuple[Handler, list[Message]]:
        if (route := self._route(subject)) not in self.handlers:
            raise Unhandled("this version has no handler for it")
        model, handler = self.handlers[route]
        messages = wire.decode_all(model, body) if model.bundled else [wire.decode(model, body)]
        return handler, messages

    def wants(self, subject: str, message: Message) -> bool:
        route = self._route(subject)
        return route not in self.filters or self.filters[route](message)

    def _route(self, subject: str) -> str:
        return subject if subject in self.handlers else subject.rpartition(".")[0] + ".*"

    async def receive(self, raw: Msg) -> None:
        headers = raw.headers or {}
        tries = raw.metadata.num_delivered
        self.ran_late |= now() - raw.metadata.timestamp > LATE
        known = self.handlers.get(self._route(raw.subject))
        name, message = known[0].__name__ if known else "unknown", None
        try:
            handler, messages = self.open(raw.subject, raw.data)
            message = messages[0]
            if tries > _MAX_DELIVERIES:
                raise Unhandled(f"it was delivered {tries} times without an end")
            delivery = _Delivery(
                headers.get(ID_HEADER), headers.get("traceparent"), messages, handler
            )
            is_wanted = self.wants(raw.subject, message)
            result = await self._deliver(delivery, raw) if is_wanted else "ignored"
            await raw.ack()
        except BUS_ERRORS:
            return  # It is delivered again, and the inbox table knows if it was handled.
        except Exception as error:
            hopeless = message is None and isinstance(error, ValidationError | zlib.error)
            result = "dead" if hopeless or tries > len(self.retry_delays) else "retried"
            with telemetry.within(headers.get("traceparent")):
                log.exception("%s failed on delivery %d (%s)", raw.subject, tries, result)
                if result == "dead":
                    await self._set_aside(raw, message, error)
                else:
                    await raw.nak(delay=self.retry_delays[tries - 1])
        metrics.MESSAGES.labels(self._service, name, result).inc()

    async def _deliver(self, delivery: _Delivery, raw: Msg) -> str:
        self._waiting.append(delivery)
        self._arrived.set()
        if _has_a_caller(delivery.messages[0]):
            self._pace.hurry()
        while not (await asyncio.wait([delivery.done], timeout=ACK_WAIT_SECONDS / 3))[0]:
            with suppress(*BUS_ERRORS):
                await raw.in_progress()
        self.finished += 1
        return delivery.done.result()

    async def step(self) -> None:
        """Raises only when the database is away. The batch then waits, using up no retries."""
        while not self._waiting:
            await woken(self._arrived, None)
        if len(self._waiting) < _FULL_BATCH:
            await self._pace.turn(self._waiting)
        batch = self._waiting[:]
        try:
            with metrics.BATCH_SECONDS.labels(self._service).time():
                await self._handle(batch)
        finally:
            self._waiting = [delivery for delivery in self._waiting if not delivery.done.done()]

    async def _handle(self, batch: list[_Delivery]) -> None:
        try:
            results = await self._commit(batch)
        except Exception as error:
            if is_outage(error):
                raise
            if len(batch) > 1:
                for delivery in batch:
                    await self._handle([delivery])
            elif isinstance(error, Refusal):
                await self._refuse(batch[0], error.problem)
            else:
                batch[0].done.set_exception(error)
        else:
            for delivery, result in zip(batch, results, strict=True):
                delivery.done.set_result(result)

    async def _commit(self, batch: list[_Delivery]) -> list[str]:
        results = []
        async with self._transaction() as tx:
            await _TAKE_TURN.rows(tx.db)
            new = await tx.receive([delivery.id for delivery in batch if delivery.id])
            for delivery in batch:
                if delivery.id and (delivery.id not in new or delivery.id in tx.ignored):
                    results.append("repeated")
                    continue
                new.discard(delivery.id or "")
                with self._tracing.span(type(delivery.messages[0]).__name__, delivery.traceparent):
                    for message in delivery.messages:
                        await delivery.handler(tx, message)
                results.append("handled")
        return results

    async def _refuse(self, delivery: _Delivery, problem: Problem) -> None:
        async def answer(tx: Transaction, message: Message) -> None:
            _fail_request(tx, message, problem)

        delivery.handler = answer
        await self._handle([delivery])

    async def _set_aside(self, raw: Msg, message: Message | None, error: Exception) -> None:
        request_id = message.request_id if isinstance(message, Command) else None
        letter = await Shelf(self._bus).add(self._service, raw, error, request_id)
        detail = (
            f"The {title_of(self._service)} could not handle this request ({type(error).__name__})."
        )
        problem = Problem(code="internal", detail=detail, hint="The server's log has the cause.")
        async with self._transaction() as tx:
            if await tx.receive([f"{MARK}added-{letter.key}"]):
                letter.announce(tx, "added")
                _fail_request(tx, message, problem)
        await raw.term()


def _has_a_caller(message: Message) -> bool:
    """Users' commands go one at a time, so a pause for each would cap their rate."""
    return isinstance(message, AnswerRequest) or (
        isinstance(message, Command) and message.request_id is not None
    )


def _fail_request(tx: Transaction, message: Message | None, problem: Problem) -> None:
    if isinstance(message, Command) and message.request_id:
        tx.send(AnswerRequest.to(message, message.request_id, done=True, problem=problem))
