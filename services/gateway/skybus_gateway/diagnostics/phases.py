"""Pure: shares a request's time out among phases, so that they add up to the whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from skybus_shared.contracts.base import Model
from skybus_shared.contracts.diagnostics import Span

# Where spans overlap, as those of several nodes do, the work waits for the one furthest behind.
ORDER = (
    *("gateway", "plan", "create", "boot", "link", "queue", "image", "files", "restore"),
    *("setup", "wait", "run", "save", "stop", "terminate", "other"),
)


class _Meaning(NamedTuple):
    during: str | None  # None for a span that only marks a moment: its start.
    after: str | None  # What the time until the next span is spent on. None for no change.


_MEANINGS = {
    **dict.fromkeys(("LaunchCluster", "KeepCluster", "PlaceCluster"), _Meaning("plan", "plan")),
    **dict.fromkeys(("UsePlan", "StartCluster", "choose hosts"), _Meaning("create", "create")),
    **dict.fromkeys(("create machine", "start machine"), _Meaning("create", "boot")),
    "open link": _Meaning("link", "link"),
    "link is up": _Meaning("link", "queue"),
    **dict.fromkeys(("SubmitJob", "LaunchManagedJob", "RetryManagedJob"), _Meaning(None, "queue")),
    "node: start": _Meaning("queue", None),
    **dict.fromkeys(("StopCluster", "stop machine"), _Meaning("stop", "stop")),
    **dict.fromkeys(("TerminateCluster", "terminate machine"), _Meaning("terminate", "terminate")),
}


class Phase(Model):
    name: str
    seconds: float


class _Stretch(NamedTuple):
    start: float
    end: float
    during: str | None
    after: str | None


def _stretch(span: Span, *, is_command: bool) -> _Stretch | None:
    start, step = span.started_at.timestamp(), span.name.removeprefix("node: ")
    during, after = _MEANINGS.get(span.name, (None, "other" if is_command else None))
    if "request" in span.details:  # The call may stay open for the answer.
        after = "gateway"
    elif step != span.name:
        during, after = during or step, str(span.details.get("then", "other"))
    elif span.error and during == "create":
        after = "plan"  # It fails over.
    elif span.error and during == "link":
        after = "boot"  # Nothing listens yet.
    if not {during, after} - {None} <= set(ORDER) or not (during or after):
        return None
    return _Stretch(start, start + span.seconds if during else start, during, after)


def _stretches(spans: Sequence[Span]) -> Iterator[_Stretch]:
    calls = {span.id for span in spans if "request" in span.details}
    last_plan = max((s.started_at for s in spans if s.name == "PlaceCluster"), default=None)
    is_starting = False
    for span in sorted(spans, key=lambda span: span.started_at):
        if span.name == "KeepCluster" and (last_plan is None or span.started_at > last_plan):
            continue  # It gives a cluster back.
        if not (stretch := _stretch(span, is_command=span.parent_id in calls)):
            continue
        if stretch.during != "link":
            is_starting = stretch.during == "create" or (is_starting and stretch.during != "queue")
        elif not is_starting:
            continue  # A link that is opened again, perhaps days later, holds nothing up.
        yield stretch


def unfinished_step(spans: Sequence[Span]) -> str | None:
    """One that a node began, and that is not known to have ended."""
    steps = Counter(str(span.details["then"]) for span in spans if "then" in span.details)
    steps.subtract(span.name.removeprefix("node: ") for span in spans)
    return next((name for name in ORDER if steps[name] > 0), None)


def phases_of(spans: Sequence[Span], until: float | None = None) -> list[Phase]:
    """`until` is when the request ended, or now if it has not. Its job may go on for longer."""
    stretches = list(_stretches(spans))
    if not stretches:
        return []
    moments = {moment for each in stretches for moment in (each.start, each.end)}
    moments.add(max(*moments, until or 0))
    spent: dict[str, float] = {}
    open_now: list[_Stretch] = []
    between, upcoming = "gateway", stretches[::-1]
    for start, end in pairwise(sorted(moments)):
        while upcoming and upcoming[-1].start <= start:
            open_now.append(upcoming.pop())
        for ended in (each for each in open_now if each.end <= start):
            between = ended.after or between
        open_now = [each for each in open_now if each.end > start]
        name = min((str(each.during) for each in open_now), key=ORDER.index, default=between)
        spent[name] = spent.get(name, 0) + end - start
    return [Phase(name=name, seconds=round(spent[name], 6)) for name in ORDER if name in spent]
