"""What a budget allows, and how it stands. Pure."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from skybus_provisioner.records import Ticket
from skybus_shared import fit
from skybus_shared.contracts.budgets import BudgetStatus, BudgetTerms, BudgetUse, Period

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_SOONEST_LOOK_SECONDS = 0.5
NOTHING = BudgetUse(dollars=Decimal(0), hourly_dollars=Decimal(0), gpus=Decimal(0))


class Holder(NamedTuple):
    """A cluster that is meant to be on."""

    cluster_id: str
    gpus: Decimal
    hourly_dollars: Decimal


def period_of(period: Period, moment: datetime) -> tuple[datetime, datetime]:
    """Weeks begin on Monday."""
    day = moment.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return day, day + timedelta(days=1)
    if period == "week":
        monday = day - timedelta(days=day.weekday())
        return monday, monday + timedelta(days=7)
    first = (day.month - 1) // _MONTHS[period] * _MONTHS[period]
    years, after = divmod(first + _MONTHS[period], 12)
    start = day.replace(month=first + 1, day=1)
    return start, start.replace(year=day.year + years, month=after + 1)


def standing(terms: BudgetTerms, used: BudgetUse) -> tuple[BudgetStatus, str | None]:
    status, causes = _status(terms, used)
    return status, "; ".join(_spell(terms, used, name) for name in causes) or None


def is_news(terms: BudgetTerms, before: BudgetUse, used: BudgetUse) -> bool:
    """A new status, or one more limit behind it: busy GPUs must not hide that dollars run low."""
    (old, known), (new, causes) = _status(terms, before), _status(terms, used)
    return new is not old or not {*causes} <= {*known}


def _status(terms: BudgetTerms, used: BudgetUse) -> tuple[BudgetStatus, list[str]]:
    """Dollars run out on reaching their limit. To hold just as much as is allowed is fine."""
    near, over = [], []
    for name in "dollars", "hourly_dollars", "gpus":
        limit, amount = getattr(terms, name), getattr(used, name)
        if limit is not None and (amount > limit or (name == "dollars" and amount == limit)):
            over.append(name)
        elif limit and amount >= _warning_at(terms, limit):
            near.append(name)
    status = BudgetStatus.EXCEEDED if over else BudgetStatus.WARNING if near else BudgetStatus.OK
    return status, over or near


def shortfall(terms: BudgetTerms, used: BudgetUse, ticket: Ticket) -> str | None:
    """Why there is no room for this. A limit binds only what adds to it."""
    if ticket.hourly_dollars and _is_spent(terms, used):
        return _spell(terms, used, "dollars")
    for name, spell in ("gpus", _count), ("hourly_dollars", _dollars):
        limit, more = getattr(terms, name), getattr(ticket, name)
        if more and limit is not None and getattr(used, name) + more > limit:
            return f"{_spell(terms, used, name)}, and it needs {spell(more)}"
    return None


def plus(used: BudgetUse, gpus: Decimal, hourly_dollars: Decimal) -> BudgetUse:
    hourly_dollars += used.hourly_dollars
    return used.model_copy(update={"gpus": used.gpus + gpus, "hourly_dollars": hourly_dollars})


def in_turn(queue: dict[str, Ticket]) -> list[tuple[str, Ticket]]:
    return sorted(queue.items(), key=lambda each: (-each[1].priority, each[1].since, each[0]))


def admit(
    terms: BudgetTerms, used: BudgetUse, queue: Iterable[tuple[str, Ticket]]
) -> tuple[list[str], BudgetUse]:
    """Those that fit, and the use with them. One that does not fit holds up nobody."""
    admitted = []
    for cluster_id, ticket in queue:
        if terms.action == "warn" or shortfall(terms, used, ticket) is None:
            admitted.append(cluster_id)
            used = plus(used, ticket.gpus, ticket.hourly_dollars)
    return admitted, used


def to_stop(terms: BudgetTerms, used: BudgetUse, holders: Sequence[Holder]) -> list[str]:
    """`holders` come oldest first, and the oldest that fit stay."""
    if not terms.stop_running:
        return []
    kept, stopped = NOTHING.model_copy(update={"dollars": used.dollars}), []
    for cluster_id, gpus, price in holders:
        with_it = plus(kept, gpus, price)
        passes = (gpus and terms.gpus is not None and with_it.gpus > terms.gpus) or (
            terms.hourly_dollars is not None and with_it.hourly_dollars > terms.hourly_dollars
        )
        if passes or (price and _is_spent(terms, used)):
            stopped.append(cluster_id)
        else:
            kept = with_it
    return stopped


def seconds_to_news(terms: BudgetTerms, used: BudgetUse, rate: Decimal, now: datetime) -> float:
    """Until the period ends, or spending at this hourly rate reaches the warning or the limit."""
    seconds = [(period_of(terms.period, now)[1] - now).total_seconds()]
    if terms.dollars is not None and rate:
        marks = _warning_at(terms, terms.dollars), terms.dollars
        seconds += [float((m - used.dollars) / rate * 3600) for m in marks if m > used.dollars]
    return max(min(seconds), _SOONEST_LOOK_SECONDS)


def _is_spent(terms: BudgetTerms, used: BudgetUse) -> bool:
    return terms.dollars is not None and used.dollars >= terms.dollars


def _warning_at(terms: BudgetTerms, limit: Decimal) -> Decimal:
    return limit * Decimal(repr(terms.warn_percent)) / 100


def _spell(terms: BudgetTerms, used: BudgetUse, name: str) -> str:
    limit, amount = getattr(terms, name), getattr(used, name)
    if name == "gpus":
        return f"{_count(amount)} of {_count(limit)} GPUs in use"
    when = "today" if terms.period == "day" else f"this {terms.period}"
    what = f"spent {when}" if name == "dollars" else "an hour in use"
    return f"{_dollars(amount)} of {_dollars(limit)} {what}"


def _count(number: Decimal) -> str:
    return f"{number.normalize():f}"


def _dollars(amount: Decimal) -> str:
    return fit.spell_price(float(amount))
