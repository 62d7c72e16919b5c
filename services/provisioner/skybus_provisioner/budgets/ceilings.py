"""Spares a budget that is far from its limits a sum over all its clusters at each launch. Pure."""

from datetime import datetime

from skybus_provisioner.budgets import rules
from skybus_provisioner.records import Ceiling, Ticket
from skybus_shared.contracts.budgets import BudgetStatus, BudgetTerms, BudgetUse

SECONDS = 10  # For which one is trusted.
_MARGIN = 2  # For what passes no gate, such as volumes.


def raised(ceiling: Ceiling | None, ticket: Ticket) -> Ceiling | None:
    if ceiling is None:
        return None
    used = rules.plus(ceiling.used, ticket.gpus, ticket.hourly_dollars)
    return Ceiling(at=ceiling.at, used=used, rate=ceiling.rate + ticket.hourly_dollars)


def is_ample(terms: BudgetTerms, ceiling: Ceiling | None, now: datetime) -> bool:
    """Whether even twice this use, for as long as it is trusted, would be no cause to warn."""
    if ceiling is None or not 0 <= (now - ceiling.at).total_seconds() <= SECONDS:
        return False
    used = ceiling.used
    dollars = used.dollars + max(ceiling.rate, used.hourly_dollars) * SECONDS / 3600
    worst = BudgetUse(
        dollars=_MARGIN * dollars,
        hourly_dollars=_MARGIN * used.hourly_dollars,
        gpus=_MARGIN * used.gpus,
    )
    return rules.standing(terms, worst)[0] is BudgetStatus.OK
