"""Collects the problems and warnings of one load, and bounds its work."""

from typing import NoReturn

from skybus_shared.spec.errors import Fault, SpecError
from skybus_shared.spec.tree import Mark

MAX_EXPANDED = 8 << 20
MAX_MESSAGES = 20


class Report:
    def __init__(self, filename: str | None) -> None:
        self.filename = filename
        self.problems: list[Fault] = []
        self.warnings: list[Fault] = []
        self.spent = 0
        self.refusals = 0  # Repeats count too, or aliases could multiply the work.

    def refuse(
        self, mark: Mark, cause: str, suggestion: str | None = None, key: str | None = None
    ) -> None:
        """Note a problem and read on, so that the user can mend several at once."""
        problem = _problem(mark, cause, suggestion, key)
        if problem not in self.problems:
            self.problems.append(problem)
        self.refusals += 1
        if self.refusals >= MAX_MESSAGES:
            raise self.error() from None

    def abort(self, mark: Mark, cause: str, suggestion: str | None = None) -> NoReturn:
        self.refuse(mark, cause, suggestion)
        raise self.error() from None

    def warn(self, mark: Mark, cause: str, suggestion: str | None = None) -> None:
        warning = _problem(mark, cause, suggestion, None)
        if warning not in self.warnings and len(self.warnings) < MAX_MESSAGES:
            self.warnings.append(warning)

    def spend(self, weight: int, mark: Mark) -> None:
        """Account for data before it is multiplied by an alias, a variable or an alternative."""
        self.spent += weight
        if self.spent > MAX_EXPANDED:
            self.abort(
                mark,
                f"the task takes more than {MAX_EXPANDED >> 20} MiB once its values, aliases, "
                "variables and alternatives are expanded",
                "Move bulky data to a file in the workdir.",
            )

    def error(self) -> SpecError:
        return SpecError(sorted(self.problems, key=lambda p: p.line or 0), self.filename)


def _problem(mark: Mark, cause: str, suggestion: str | None, key: str | None) -> Fault:
    message = f"{mark.flag}: {cause}" if mark.flag else cause
    return Fault(
        message=message, line=mark.line, column=mark.column, key=key, suggestion=suggestion
    )
