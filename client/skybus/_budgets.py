"""The calls about budgets."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from skybus._calls import Caller, given
from skybus._resources import parse
from skybus._transport import segment

Amount = Decimal | float | str


@dataclass(frozen=True)
class BudgetUse:
    dollars: Decimal  # Spent in this period.
    hourly_dollars: Decimal
    gpus: Decimal


@dataclass(frozen=True)
class Budget:
    id: str
    name: str
    scope: str  # user or workspace
    target: str
    dollars: Decimal | None
    period: str
    hourly_dollars: Decimal | None
    gpus: Decimal | None
    warn_percent: float
    action: str  # refuse, queue or warn
    stop_running: bool
    status: str  # OK, WARNING or EXCEEDED
    reason: str | None
    period_start: datetime
    period_end: datetime
    used: BudgetUse
    waiting: int  # Clusters in its queue.
    set_by: str


class Budgets(Caller):
    """Limits on a user or a workspace. Get one as `Client.budgets`."""

    def set(
        self,
        name: str,
        *,
        user: str | None = None,
        workspace: str | None = None,
        dollars: Amount | None = None,
        period: Literal["day", "week", "month", "quarter", "year"] = "month",
        hourly_dollars: Amount | None = None,
        gpus: Amount | None = None,
        warn_percent: float = 80,
        action: Literal["refuse", "queue", "warn"] = "refuse",
        stop_running: bool = False,
    ) -> Budget:
        """Creates a budget for a `user` or a `workspace`, or replaces all its terms."""
        if (user is None) == (workspace is None):
            raise ValueError("give either user or workspace")
        limits = given(dollars=dollars, hourly_dollars=hourly_dollars, gpus=gpus)
        terms = {
            "scope": "workspace" if user is None else "user",
            "target": workspace if user is None else user,
            **{key: str(amount) for key, amount in limits.items()},
            **given(period=period, warn_percent=warn_percent),
            **given(action=action, stop_running=stop_running),
        }
        return parse(Budget, self._transport.call("PUT", _path(name), body=terms))

    def get(self, name: str) -> Budget:
        return parse(Budget, self._transport.call("GET", _path(name)))

    def delete(self, name: str) -> Budget:
        return parse(Budget, self._transport.call("DELETE", _path(name)))

    def list(self, *, all_users: bool = False) -> list[Budget]:
        """Those that bind you in this workspace, or for an admin everyone's."""
        items = self._transport.pages("/budgets", {"all_users": all_users})
        return [parse(Budget, item) for item in items]


def _path(name: str) -> str:
    return f"/budgets/{segment(name)}"
