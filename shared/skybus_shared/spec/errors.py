"""What is wrong with a file, where, and what to do about it."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel


class Fault(BaseModel, frozen=True):
    message: str
    line: int | None = None  # From 1, as is the column. None if the cause is not in the file.
    column: int | None = None
    key: str | None = None  # A dotted path, such as resources.cpus.
    suggestion: str | None = None  # A whole sentence.

    def render(self, filename: str | None = None) -> str:
        text = f"{self.message}. {self.suggestion}" if self.suggestion else self.message
        if self.line is None:
            return text
        return f"{filename}:{self.line}: {text}" if filename else f"line {self.line}: {text}"


class SpecError(Exception):
    def __init__(self, problems: list[Fault], filename: str | None = None) -> None:
        super().__init__(problems, filename)
        self.problems = problems
        self.filename = filename

    def __str__(self) -> str:
        return "\n".join(problem.render(self.filename) for problem in self.problems)


class Invalid(ValueError):
    """Raised by a validator. `at` leads from the value being checked to the key at fault."""

    def __init__(self, cause: str, suggestion: str | None = None, at: tuple[str, ...] = ()) -> None:
        super().__init__(cause)
        self.suggestion = suggestion
        self.at = at


def quote(value: object) -> str:
    """Show a user's value in a message: on one line, short, and never a collection's contents."""
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    if value is None:
        return "an empty value"
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    spellings = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), spellings, n=1, cutoff=0.7)
    return f"Did you mean {quote(spellings[close[0]])}?" if close else None
