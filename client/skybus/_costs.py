"""The calls about what work has cost."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from skybus._calls import PLAN_SECONDS, Caller
from skybus._errors import UnavailableError
from skybus._filters import listed
from skybus._patience import ServerAway
from skybus._resources import Progress, When, parse
from skybus._transport import Query


@dataclass(frozen=True)
class CostAmounts:
    cost: Decimal  # Dollars, with disks.
    disk_cost: Decimal
    spot_savings: Decimal  # Against the same hours on demand.
    running_hours: Decimal  # Of all nodes together.
    stopped_hours: Decimal
    gpu_hours: Decimal
    preemptions: int


@dataclass(frozen=True)
class CostRow(CostAmounts):
    group: dict[str, str | None]  # Its value of each dimension.
    hourly_price: Decimal  # Of its whole nodes and disks that were on at `until`.
    job_name: str | None


@dataclass(frozen=True)
class CostReport:
    since: datetime
    until: datetime
    by: list[str]
    total: Decimal  # It covers the rows that are left out, too.
    totals: CostAmounts
    hourly_price: Decimal  # Of the machines and disks that were on at `until`.
    rows: list[CostRow]
    rows_left_out: int
    warnings: list[str]


class Costs(Caller):
    """The ledger. Get one as `Client.costs`.

    By default a call covers your own last 30 days in this workspace. `where` narrows it, as in
    `{"cloud": "aws", "label:team": "vision"}`.
    """

    def report(
        self,
        by: str | Iterable[str] = "cluster",
        *,
        since: When | None = None,
        until: When | None = None,
        where: Mapping[str, str] | None = None,
        all_users: bool = False,
        all_workspaces: bool = False,
        limit: int | None = None,
    ) -> CostReport:
        query = _selection(since, until, where, all_users, all_workspaces)
        query = {**query, "by": listed(by), "limit": limit}
        report = parse(CostReport, self._transport.call("GET", "/costs", query, wait=PLAN_SECONDS))
        for warning in report.warnings:
            self._report(Progress("warning", warning))
        return report

    def export(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        where: Mapping[str, str] | None = None,
        all_users: bool = False,
        all_workspaces: bool = False,
    ) -> Iterator[bytes]:
        """Every line of the ledger, as CSV with the column names of FOCUS."""
        query = _selection(since, until, where, all_users, all_workspaces)
        patience, has_begun = self._transport.patience(), False
        while True:
            try:
                with self._transport.open("GET", "/costs/focus", query, timeout=90) as reply:
                    while block := reply.body.read1():
                        has_begun = True
                        yield block
                return
            except ServerAway as away:
                if has_begun:
                    raise UnavailableError(str(away), "The CSV was cut short. Ask again.") from None
                patience.wait(away)


def _selection(
    since: When | None,
    until: When | None,
    where: Mapping[str, str] | None,
    all_users: bool,
    all_workspaces: bool,
) -> Query:
    return {
        "since": since,
        "until": until,
        "where": [f"{name}={value}" for name, value in (where or {}).items()],
        "all_users": all_users,
        "all_workspaces": all_workspaces,
    }
