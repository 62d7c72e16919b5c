"""The one table that a run ends in, as Markdown. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from benchmarks.harness.figures import Figure


@dataclass
class Outcome:
    name: str
    peer: str | None = None  # The column that its figures go in, if not ours.
    figures: list[Figure] = field(default_factory=list)
    failure: str | None = None
    skipped: str | None = None
    seconds: float = 0


def render(outcomes: Sequence[Outcome]) -> str:
    peers = {each.peer: {f.name: f for f in each.figures} for each in outcomes if each.peer}
    ours = [each for each in outcomes if not each.peer]
    header = ["Figure", "Skybus", "Range", "Target", "Verdict", *peers]

    def beside(name: str) -> list[str]:
        return [value(found[name]) if name in found else "" for found in peers.values()]

    rows = []
    for outcome in ours:
        rows += [[f"**{outcome.name}**"]] if outcome.figures else []
        rows += [[*cells(figure), *beside(figure.name)] for figure in outcome.figures]
    named = {figure.name for outcome in ours for figure in outcome.figures}
    alone = dict.fromkeys(name for found in peers.values() for name in found if name not in named)
    rows += [[name, "", "", "", "", *beside(name)] for name in alone]
    return "\n".join([*_lines(header, rows), "", _tally(ours), *_troubles(outcomes)])


def cells(figure: Figure) -> list[str]:
    low, high = min(figure.values), max(figure.values)
    spread = f"{number(low)} to {number(high)}" if figure.values[1:] else ""
    bounds = {"at most": figure.at_most, "at least": figure.at_least}
    target = "".join(f"{word} {bound:,.10g}" for word, bound in bounds.items() if bound is not None)
    verdict = {None: "", True: "met", False: "MISSED"}[figure.is_met]
    return [figure.name, value(figure), spread, target, verdict]


def value(figure: Figure) -> str:
    return f"{number(figure.median)} {figure.unit}".rstrip()


def number(amount: float) -> str:
    """Three digits, or all that are before the point."""
    return f"{amount:,.0f}" if abs(amount) >= 100 else f"{round(amount, 4):.3g}"


def _lines(header: list[str], rows: list[list[str]]) -> Iterable[str]:
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in header, ["-" * width for width in widths], *rows:
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _tally(ours: Iterable[Outcome]) -> str:
    verdicts = [figure.is_met for outcome in ours for figure in outcome.figures]
    return f"Targets met: {verdicts.count(True)}. Missed: {verdicts.count(False)}."


def _troubles(outcomes: Iterable[Outcome]) -> Iterable[str]:
    for outcome in outcomes:
        if outcome.skipped:
            yield f"Skipped {outcome.name}: {outcome.skipped}"
        if outcome.failure:
            yield f"FAILED {outcome.name}: {outcome.failure}"
