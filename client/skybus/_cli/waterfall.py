"""Pure: a trace as lines of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skybus._diagnostics import Span, Trace
from skybus._words import duration

_MEANINGS = {
    "gateway": "accepting the request, and handing it on",
    "plan": "asking the providers, and choosing a place",
    "create": "the provider's create or start call",
    "boot": "the machine starts, or waits in its queue",
    "link": "connecting, and starting the agent",
    "queue": "until a node has the job",
    "image": "pulling the image",
    "files": "the workdir and file mounts",
    "restore": "fetching the checkpoint and inputs",
    "setup": "the task's `setup`",
    "wait": "for the other nodes' setup",
    "run": "the task's `run`",
    "save": "storing the checkpoint and artifacts",
    "stop": "stopping the machines",
    "terminate": "terminating the machines",
}
# Bookkeeping, which is shown only when it fails or is slow.
_ROUTINE = ("reconcile ", "find machine", "AnswerRequest", "RecordProgress", "Log", "CloseLog")
_SLOW_SHARE = 0.05
_MOST_ALIKE = 4
_DEEPEST = 12


@dataclass
class _Row:
    service: str
    label: str
    start: float
    end: float


def time(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 60 else duration(seconds)


def phase_lines(trace: Trace) -> Iterator[str]:
    yield f"{'PHASE':10}{'TIME':>8}{'SHARE':>7}"
    for phase in trace.phases:
        share = phase.seconds / (trace.seconds or 1)
        meaning = _MEANINGS.get(phase.name, "")
        yield f"{phase.name:10}{time(phase.seconds):>8}{share:>7.0%}  {meaning}".rstrip()
    yield f"{'total':10}{time(trace.seconds):>8}"


def span_lines(trace: Trace, width: int, *, everything: bool) -> Iterator[str]:
    rows = _tree(trace) if everything else _digest(trace)
    whole = max(row.end for row in rows) or 1
    services = max(len("SERVICE"), *(len(row.service) for row in rows))
    labels = max(len(row.label) for row in rows)
    room = max(width - services - labels - 23, 10)
    yield f"{'START':>8} {'TOOK':>8}  {'SERVICE':{services}}  SPAN"
    for row in rows:
        first = min(int(row.start / whole * room), room - 1)
        bar = " " * first + "=" * max(round(row.end / whole * room) - first, 1)
        times = f"{time(row.start):>8} {time(row.end - row.start):>8}"
        yield f"{times}  {row.service:{services}}  {row.label:{labels}}  {bar}"


def _row(trace: Trace, span: Span, depth: int = 0) -> _Row:
    start = (span.started_at - trace.started_at).total_seconds()
    numbers = [f"{key} {span.details[key]}" for key in ("node", "rank") if span.details.get(key)]
    is_call = span.name in ("create machine", "start machine")
    notes = ", ".join(map(str, [*numbers, *[span.details.get("infra")] * is_call]))
    label = span.name + f" ({notes})" * bool(notes) + f" [{span.error}]" * bool(span.error)
    return _Row(span.service, " " * min(depth, _DEEPEST) + label, start, start + span.seconds)


def _digest(trace: Trace) -> list[_Row]:
    """Without the routine, and with one row for what many nodes or tasks did alike."""
    alike: dict[tuple[str, str, str | None], list[Span]] = {}
    inside: dict[str | None, float] = {}
    for span in trace.spans:
        inside[span.parent_id] = inside.get(span.parent_id, 0) + span.seconds
    for span in trace.spans:
        is_routine = span.name.startswith(_ROUTINE) or span.name.endswith("Event")
        is_slow = span.seconds - inside.get(span.id, 0) > _SLOW_SHARE * trace.seconds
        if span.error or is_slow or not is_routine:
            alike.setdefault((span.service, span.name, span.error), []).append(span)
    rows = []
    for (service, name, error), spans in alike.items():
        own = [_row(trace, span) for span in spans]
        if len(own) > _MOST_ALIKE:
            label = f"{name} ({len(own)} times)" + f" [{error}]" * bool(error)
            own = [_Row(service, label, own[0].start, max(row.end for row in own))]
        rows += own
    return sorted(rows, key=lambda row: row.start) or _tree(trace)


def _tree(trace: Trace) -> list[_Row]:
    ids = {span.id for span in trace.spans}
    children: dict[str | None, list[Span]] = {}
    for span in trace.spans:
        children.setdefault(span.parent_id if span.parent_id in ids else None, []).append(span)

    def under(parent: str | None, depth: int) -> Sequence[tuple[Span, int]]:
        return [(span, depth) for span in reversed(children.pop(parent, []))]

    rows, waiting = [], list(under(None, 0))
    while waiting:
        span, depth = waiting.pop()
        rows.append(_row(trace, span, depth))
        waiting += under(span.id, depth + 1)
    return rows
