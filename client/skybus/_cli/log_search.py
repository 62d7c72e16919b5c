"""`--grep`, for `logs` and `jobs logs`."""

import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click.core import ParameterSource

from skybus._cli import exits, session
from skybus._cli.console import console

if TYPE_CHECKING:
    from skybus._log_search import LogHit, LogSearch

_COLOR = re.compile(r"\x1b\[[0-9;]*m")
_ONLY_WITH_GREP = {"ignore_case", "max_count", "output"}
_NEVER_WITH_GREP = {"tail", "status", "sync_down", "hook", "provision", "controller"}
_OPTIONS = (
    click.option("--grep", metavar="TEXT", help="Only lines with this text, which is no pattern."),
    click.option("-i", "--ignore-case", is_flag=True, help="With --grep: in either case."),
    click.option(
        "-m", "--max-count", type=click.IntRange(min=1), metavar="N", help="With --grep: N at most."
    ),
    session.output_option,
)


@dataclass(frozen=True)
class Grep:
    text: str
    ignore_case: bool
    max_count: int | None
    output: str

    def show(self, search: "LogSearch", *, of_tasks: bool = False) -> NoReturn:
        """Exits as grep does."""
        hits = islice(search, self.max_count)
        found = _show_json(hits) if self.output == "json" else _show_lines(hits, of_tasks)
        for gap in search.gaps:
            task = f"task {gap.task}, " * of_tasks
            console.warn(f"Not searched ({task}attempt {gap.attempt}, offset {gap.offset}): {gap}.")
        if not found:
            console.note("No line has that text.")
        sys.exit(0 if found else exits.ERROR)


def grep_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `grep`: a `Grep`, or None."""

    @wraps(command)
    def checked(
        grep: str | None, ignore_case: bool, max_count: int | None, output: str, **others: Any
    ) -> None:
        context = click.get_current_context()
        for option in context.command.params:
            if context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
                flag = max(option.opts, key=len)
                if grep is None and option.name in _ONLY_WITH_GREP:
                    raise click.UsageError(f"{flag} needs --grep.")
                follows = option.name == "follow" and others["follow"]
                if grep is not None and (follows or option.name in _NEVER_WITH_GREP):
                    raise click.UsageError(f"--grep searches the output so far, without {flag}.")
        if grep == "":
            raise click.UsageError("--grep needs some text.")
        command(grep=grep and Grep(grep, ignore_case, max_count, output), **others)

    decorated: Callable[..., None] = checked
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _show_lines(hits: Iterable["LogHit"], of_tasks: bool) -> bool:
    hit = None
    for hit in hits:
        task, cut = f"task {hit.task}, " * of_tasks, ", part of a line" * hit.truncated
        place = f"{task}attempt {hit.attempt}, rank {hit.rank}, offset {hit.offset}{cut}"
        console.result(f"({place}) {_COLOR.sub('', hit.text).expandtabs()}")
    return hit is not None


def _show_json(hits: Iterable["LogHit"]) -> bool:
    """One array, which is never in memory whole."""
    hit, lead = None, "["
    for hit in hits:
        fields = asdict(hit) | {"time": hit.time.isoformat()}
        console.output(f"{lead}\n  {json.dumps(fields)}".encode())
        lead = ","
    console.output(b"\n]\n" if hit else b"[]\n")
    return hit is not None
