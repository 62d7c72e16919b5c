"""Routes for what work has cost."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from skybus_gateway import focus
from skybus_gateway.api.context import Reading
from skybus_gateway.api.times import Moment
from skybus_shared.contracts import costs
from skybus_shared.contracts.base import Refusal, now
from skybus_shared.contracts.costs import DIMENSIONS, LABEL, CostReport, Selection
from skybus_shared.spec.errors import did_you_mean

router = APIRouter(prefix="/v1/costs", tags=["costs"])

_USUAL_DAYS = 30
_MOST_DAYS_BY_HOUR = 31
_LONGEST_WORD = 500
_NAMED_IN_A_WORKSPACE = {"cluster", "job", "pool", "service"}
_WHERE = "As `cloud=aws`. Values of one dimension are alternatives."
_CHOICES = f"{', '.join(DIMENSIONS)} or {LABEL}KEY"


def _dimension(name: str) -> str:
    if name in DIMENSIONS or (name.startswith(LABEL) and name != LABEL):
        return _plain(name)
    guess = did_you_mean(name[:100], DIMENSIONS)
    hint = f"Choose from {_CHOICES}."
    detail = f"Costs have no dimension {name[:100]!r}" + (f" ({guess})." if guess else ".")
    raise Refusal("invalid", detail, hint)


def _plain(word: str) -> str:
    if "\0" in word or len(word) > _LONGEST_WORD:
        raise Refusal(
            "invalid", f"A label or value has up to {_LONGEST_WORD} characters, and no NUL."
        )
    return word


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise Refusal("invalid", f"{text[:100]!r} is not DIMENSION=VALUE, as in cloud=aws.")
    return _dimension(name), _plain(value)


def _limit_hours(names: list[str], selection: Selection) -> Selection:
    # The spare hour is for a client that counts the days back by its own clock, a moment earlier.
    longest = timedelta(days=_MOST_DAYS_BY_HOUR, hours=1)
    if "hour" in names and selection.until - selection.since > longest:
        detail = f"A report by hour covers up to {_MOST_DAYS_BY_HOUR} days."
        raise Refusal("invalid", detail, "Give a later `since`, or go by day.")
    return selection


async def _selection(
    call: Reading,
    since: Annotated[Moment | None, Query(description="By default 30 days before `until`.")] = None,
    until: Annotated[Moment | None, Query(description="Exclusive. By default now.")] = None,
    where: Annotated[list[str], Query(max_length=100, description=_WHERE)] = [],  # noqa: B006
    all_users: bool = False,
    all_workspaces: bool = False,
) -> Selection:
    if all_workspaces:
        call.require("administer")
    end = min(until or now(), now())
    start = since or end - timedelta(days=_USUAL_DAYS)
    if start >= (until or end):
        raise Refusal(
            "invalid", f"The report would start at {start:%F %T} UTC, which is not before its end."
        )
    selection = Selection(
        since=start,
        until=end,
        all_users=all_users,
        all_workspaces=all_workspaces,
        where=[_condition(text) for text in where],
    )
    return _limit_hours([name for name, _ in selection.where], selection)


Selected = Annotated[Selection, Depends(_selection)]


@router.get("")
async def get_cost_report(
    call: Reading,
    selection: Selected,
    by: Annotated[list[str], Query(min_length=1, max_length=6, description=_CHOICES)] = ["cluster"],  # noqa: B006
    limit: Annotated[int, Query(ge=1, le=costs.MAX_ROWS, description="The most rows.")] = 1000,
) -> CostReport:
    """Sums from the ledger. Machines that still run count until now."""
    names = [_dimension(name) for name in by]
    if selection.all_workspaces and _NAMED_IN_A_WORKSPACE & {*names}:
        names.insert(0, "workspace")
    names = list(dict.fromkeys(names))
    ownership = call.caller.ownership()
    return await call.ask(
        costs.GetCostReport(
            **ownership, selection=_limit_hours(names, selection), by=names, limit=limit
        )
    )


class Csv(StreamingResponse):
    media_type = "text/csv"


@router.get("/focus", status_code=200, response_class=Csv)
async def export_costs(call: Reading, selection: Selected) -> Csv:
    """The ledger, with a line for each node, day and job, under the column names of FOCUS."""
    query = costs.ListCharges(**call.caller.ownership(), selection=selection, after=None)
    first = await call.ask(query)
    if first.warnings:  # A file has no place for one, and would be taken for the truth.
        raise Refusal("unavailable", first.warnings[0], "Try again shortly.")

    async def pages() -> AsyncIterator[bytes]:
        page = first
        yield focus.header() + focus.rows(page)
        while page.next:
            page = await call.ask(query.model_copy(update={"after": page.next}))
            yield await asyncio.to_thread(focus.rows, page)

    name = 'attachment; filename="skybus-costs.csv"'
    return Csv(pages(), headers={"Content-Disposition": name, "X-Content-Type-Options": "nosniff"})
