"""Budgets, which the provisioner owns and enforces."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from skybus_shared.contracts.base import Event, Model, Owned, Page, Query
from skybus_shared.money import Exact

Period = Literal["day", "week", "month", "quarter", "year"]
Scope = Literal["user", "workspace"]
Limit = Annotated[Exact, Field(ge=0, le=10**9, decimal_places=6)]
MAX_BUDGETS = 1000


class BudgetStatus(StrEnum):
    OK = "OK"
    WARNING = "WARNING"
    EXCEEDED = "EXCEEDED"


class BudgetTerms(Model):
    model_config = ConfigDict(extra="forbid")

    scope: Scope
    target: str = Field(pattern=r"^[^\x00-\x1f]{1,200}$", description="The user or the workspace.")
    dollars: Limit | None = Field(default=None, description="In each period.")
    period: Period = Field(default="month", description="Of the calendar, in UTC.")
    hourly_dollars: Limit | None = Field(default=None, description="For all machines at once.")
    gpus: Limit | None = Field(default=None, description="At once.")
    warn_percent: float = Field(default=80, gt=0, le=100)
    action: Literal["refuse", "queue", "warn"] = Field(
        default="refuse", description="What becomes of a launch that does not fit."
    )
    stop_running: bool = Field(default=False, description="Past a limit, stop clusters.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.dollars is None and self.hourly_dollars is None and self.gpus is None:
            raise ValueError("a budget needs a limit: dollars, hourly_dollars or gpus")
        if self.stop_running and self.action == "warn":
            raise ValueError("a budget that only warns cannot stop running work")
        return self


class BudgetUse(Model):
    dollars: Exact = Field(description="Spent in this period.")
    hourly_dollars: Exact
    gpus: Exact


class Budget(BudgetTerms, Owned):
    """A user's budget has that user as its owner, and a workspace's is in that workspace."""

    model_config = ConfigDict(extra="ignore")

    id: str
    name: str
    version: int
    status: BudgetStatus
    reason: str | None = Field(description="Which limit is near or passed, or what was refused.")
    period_start: datetime
    period_end: datetime
    used: BudgetUse
    waiting: int = Field(description="Clusters in its queue.")
    set_by: str


class BudgetEvent(
    Event, noun="budget", verbs=("created", "changed", "deleted", "refused", *BudgetStatus)
):
    """A budget. The verb is its new status, if it has one; or `refused`, for a launch."""

    data: Budget

    @classmethod
    def of(cls, verb: str, budget: Budget) -> Self:
        return cls.about(budget.id, budget.version, budget, "provisioner", f"budget.{verb}")


class SetBudget(Query[Budget], to="provisioner", name="set_budget"):
    """Safe to repeat. Once it is answered, the budget binds every launch."""

    name: str
    terms: BudgetTerms


class DeleteBudget(Query[Budget], to="provisioner", name="delete_budget"):
    name: str


class ListBudgets(Query[Page[Budget]], to="provisioner", name="list_budgets"):
    everyones: bool  # Otherwise those that bind the asker in this workspace.
    name: str | None = None
    after: str | None = None
    limit: int
