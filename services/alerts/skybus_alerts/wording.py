"""Alerts in words, for people. Pure."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from skybus_alerts.records import Notice
from skybus_shared.contracts.base import Event
from skybus_shared.contracts.inventory import StrayEvent

MAX_SUMMARY = 400
_NAMES = {
    "job": "Job {id}{named} on cluster {cluster}",
    "managed_job": "Managed job {id}{named}",
    "task": "Task {index}{named} of managed job {job_id}",
}
_WHOLE = {
    "skybus.managed_job.deadline_at_risk": "{name} may miss its deadline: {deadline_risk}",
    "skybus.budget.warning": "{name} is near its limit{why}",
    "skybus.budget.exceeded": "{name} has reached its limit{why}",
    "skybus.budget.refused": "{name} refused a launch{why}",
    "skybus.gpu.idle": (
        "Cluster {cluster} has left {gpus} of its GPUs idle since {idle_since:%Y-%m-%d %H:%M} UTC, "
        "and costs ${hourly_price:,.2f} an hour"
    ),
    "skybus.stray.found": (
        "Machine {instance_id} on {cloud} has leaked: no record knows it. {fate}"
    ),
    "skybus.dead_letter.added": (
        "The {service} could not handle {subject}, which is now dead letter {id}: {error}"
    ),
}


def summary_of(event: Event) -> str:
    data: dict[str, Any] = event.model_dump()["data"]
    own, reason = data.get("name"), data.get("reason")
    words = data | {"named": f" ({own})" if own else "", "why": f": {reason}" if reason else ""}
    if isinstance(event, StrayEvent):
        words["fate"] = event.data.fate()
    plain = f"{event.noun.replace('_', ' ').capitalize()} {own or event.subject}"
    words["name"] = _NAMES[event.noun].format_map(words) if event.noun in _NAMES else plain
    verb, _, detail = event.type.rpartition(".")[2].partition("failed_")
    words["verb"] = (f"failed ({detail})" if detail else verb).replace("_", " ")
    return one_line(_WHOLE.get(event.type, "{name} {verb}{why}").format_map(words), MAX_SUMMARY)


def one_line(text: str, most: int) -> str:
    """With nothing that could start another line, or turn the text around."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * most]).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def headline(notices: Sequence[Notice]) -> str:
    if len(notices) == 1:
        return notices[0].summary
    counts = Counter(notice.condition for notice in notices).most_common()
    return f"{len(notices)} alerts: " + ", ".join(f"{count} {name}" for name, count in counts)


def line(notice: Notice) -> str:
    whose = one_line(f"{notice.owner}, workspace {notice.workspace}", 100)
    return f"{notice.raised_at:%Y-%m-%d %H:%M:%S} UTC  {notice.summary} [{whose}]"
