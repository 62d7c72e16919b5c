"""Budgets, which the provisioner owns and enforces."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field

from skybus_shared.contracts.base import Event, Model, Owned

Period = Literal["day", "week", "month", "quarter", "year"]


class BudgetStatus(StrEnum):
    OK = "OK"
    WARNING = "WARNING"
    EXCEEDED = "EXCEEDED"


class BudgetTerms(Model):
    scope: Literal["user", "workspace"]
    target: str = Field(description="The user or the workspace.")
    dollars: Decimal | None = Field(default=None, description="In each period.")
    period: Period = Field(default="month", description="Of the calendar, in UTC.")
    hourly_dollars: Decimal | None = Field(default=None, description="For all machines at once.")
    gpus: float | None = Field(default=None, description="At once.")


class Budget(BudgetTerms, Owned):
    id: str
    name: str
    version: int
    status: BudgetStatus
    reason: str | None = Field(description="Which limit is near or reached, in words.")
    period_start: datetime


class BudgetEvent(
    Event, noun="budget", verbs=("created", "changed", "deleted", "refused", *BudgetStatus)
):
    """A budget. The verb is its new status, if it has one; or `refused`, for a launch."""

    data: Budget

    @classmethod
    def of(cls, verb: str, budget: Budget) -> Self:
        return cls.about(budget.id, budget.version, budget, "provisioner", f"budget.{verb}")
