"""Keeps the spans of requests in a bounded stream, for `skybus trace`."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from skybus_shared.contracts.diagnostics import Span
from skybus_shared.runtime import reading, topology

if TYPE_CHECKING:
    from skybus_shared.runtime.bus import Bus

PREFIX = "skybus."  # Only attributes of our own are kept.
KEPT_SCOPE = "skybus"
REQUEST = "request"  # The detail that marks an HTTP call as a write.
MOST_OF_A_NAME = 100  # In one trace, from one process.
MOST_READ = 5000
_FLUSH_SECONDS = 1, 10  # Longer when busy, since each trace's share is a write to disk.
_TRACES_A_SECOND = 5
_MOST_WAITING = 10_000
_MOST_COUNTED = 20_000
_IN_A_MESSAGE = 500


class SpanKeeper(SpanProcessor):
    """Spans are an aid: when NATS is away for long, or the process is killed, some are lost."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._waiting: list[tuple[ReadableSpan, bool]] = []
        self._counts: Counter[tuple[int, str]] = Counter()
        self._has_some = asyncio.Event()
        self._flushing = asyncio.Lock()

    def on_end(self, span: ReadableSpan) -> None:
        is_ours = span.instrumentation_scope and span.instrumentation_scope.name == KEPT_SCOPE
        if not (span.context and (is_ours or PREFIX + REQUEST in (span.attributes or ()))):
            return
        if len(self._counts) >= _MOST_COUNTED:
            self._counts.clear()
        key = span.context.trace_id, span.name
        self._counts[key] += 1
        if self._counts[key] <= MOST_OF_A_NAME and len(self._waiting) < _MOST_WAITING:
            self._waiting.append((span, self._counts[key] == MOST_OF_A_NAME))
            self._has_some.set()

    async def step(self, bus: Callable[[], Bus]) -> None:
        await self._has_some.wait()
        shortest, longest = _FLUSH_SECONDS
        await asyncio.sleep(shortest)
        traces = {span.context.trace_id for span, _ in self._waiting if span.context}
        await asyncio.sleep(min(len(traces) // _TRACES_A_SECOND, longest - shortest))
        await self.flush(bus())

    async def flush(self, bus: Bus) -> None:
        async with self._flushing:
            batch, traces = self._waiting[:], dict[int, list[dict[str, Any]]]()
            for span, is_last in batch:
                assert span.context is not None
                traces.setdefault(span.context.trace_id, []).append(self._row(span, is_last))
            await asyncio.gather(
                *(
                    bus.publish(
                        _subject(f"{trace_id:032x}"),
                        json.dumps(rows[start : start + _IN_A_MESSAGE]).encode(),
                        message_id=None,
                        traceparent=None,
                    )
                    for trace_id, rows in traces.items()
                    for start in range(0, len(rows), _IN_A_MESSAGE)
                )
            )
            del self._waiting[: len(batch)]
            if not self._waiting:
                self._has_some.clear()

    def _row(self, span: ReadableSpan, is_last: bool) -> dict[str, Any]:
        assert span.context is not None
        attributes, start = span.attributes or {}, span.start_time or 0
        row = {
            "id": f"{span.context.span_id:016x}",
            "parent_id": span.parent and f"{span.parent.span_id:016x}",
            "service": self._service,
            "name": span.name,
            "started_at": round(start / 1e9, 6),
            "seconds": round(((span.end_time or start) - start) / 1e9, 6),
            "error": attributes.get("error.type"),
            "details": {
                name.removeprefix(PREFIX): value
                for name, value in attributes.items()
                if name.startswith(PREFIX)
            },
            "last_kept": is_last or None,
        }
        return {name: value for name, value in row.items() if value not in (None, {})}


async def read(bus: Bus, trace_id: str) -> tuple[list[Span], bool]:
    """The trace's earliest spans, and whether it had more."""
    spans: dict[str, Span] = {}  # A batch that failed half-way was sent again.
    is_cut = False
    async for message in reading.stored(bus, topology.TRACES, _subject(trace_id)):
        for row in json.loads(message.data or b"[]"):
            spans[row["id"]] = Span.model_validate(row)
            is_cut |= "last_kept" in row
        if len(spans) >= MOST_READ:
            return list(spans.values())[:MOST_READ], True
    return list(spans.values()), is_cut


def _subject(trace_id: str) -> str:
    return f"skybus.trc.{trace_id}"
