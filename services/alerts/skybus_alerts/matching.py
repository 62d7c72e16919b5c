"""Which destinations an event is for. Pure."""

from fnmatch import fnmatchcase

from skybus_shared.contracts.alerts import Condition
from skybus_shared.contracts.base import Event
from skybus_shared.contracts.events import PREFIX
from skybus_shared.contracts.jobs import JobEvent
from skybus_shared.runtime.alert_config import Alerts, Rule

CONDITION_TYPES: dict[Condition, tuple[str, ...]] = {
    "job_failed": ("job.failed*", "managed_job.failed*"),
    "deadline_at_risk": ("managed_job.deadline_at_risk",),
    "budget": ("budget.warning", "budget.exceeded", "budget.refused"),
    "idle_gpus": ("gpu.idle",),
    "leaked_machine": ("stray.found",),
    "dead_letter": ("dead_letter.added",),
    "service_failed": ("service.failed",),
    "pool_failed": ("pool.failed",),
}


def condition_of(event: Event) -> Condition | None:
    if isinstance(event, JobEvent) and event.data.managed_by:
        return None  # A replica is replaced. Its service fails if they keep failing.
    found = (name for name, types in CONDITION_TYPES.items() if _is_any(event, types))
    return next(found, None)


def destinations_of(event: Event, settings: Alerts) -> set[str]:
    if not settings.destinations:
        return set()
    condition = condition_of(event)
    rules = (rule for rule in settings.rules if _fires(rule, event, condition))
    return {name for rule in rules for name in rule.to or settings.destinations}


def _fires(rule: Rule, event: Event, condition: Condition | None) -> bool:
    in_workspace = not rule.workspaces or event.workspace in rule.workspaces
    of_user = not rule.users or event.owner in rule.users
    return in_workspace and of_user and (condition in rule.when or _is_any(event, tuple(rule.when)))


def _is_any(event: Event, patterns: tuple[str, ...]) -> bool:
    kind = event.type.removeprefix(PREFIX)
    return any(fnmatchcase(kind, pattern.removeprefix(PREFIX)) for pattern in patterns)
