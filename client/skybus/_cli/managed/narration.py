"""Shows one task's output, with a line for each turn that the task takes."""

from skybus._cli.console import STATUS_COLORS, console
from skybus._cli.managed import words
from skybus._cli.text import harmless
from skybus._managed import ManagedTask, TaskAttempt
from skybus_shared.logtext import MAX_HELD_BYTES

Event = bytes | TaskAttempt | ManagedTask


class Narrator:
    """`label` tells the task from others. If `marked`, it also starts each line of output."""

    def __init__(self, label: str | None, *, marked: bool) -> None:
        self.waiting_for = ""
        self._prefix = f"({harmless(label)}) " if label else ""
        self._marks = LineMarks(self._prefix.encode()) if marked else None
        self._task: ManagedTask | None = None
        self._last_news = ""

    def tell(self, event: Event) -> None:
        if isinstance(event, bytes):
            self._output(self._marks.feed(event) if self._marks else event)
        elif isinstance(event, ManagedTask):
            self._see(event)
        else:
            self._see_attempt(event)

    def finish(self) -> None:
        self._end_line()
        self.waiting_for = ""
        if self._prefix and (task := self._task):
            is_untold = task.reason and task.reason not in self._last_news
            why = f" {words.sentence(task.reason)}" if task.reason and is_untold else ""
            self._news(f"{task.status}.{why}", STATUS_COLORS.get(task.status))

    def _see(self, task: ManagedTask) -> None:
        self._task, self.waiting_for = task, ""
        if not task.finished and (task.reason or task.status != "RUNNING"):
            why = f": {task.reason}" if task.reason else ""
            self.waiting_for = f"{self._prefix}{task.status.capitalize()}{why}"

    def _see_attempt(self, attempt: TaskAttempt) -> None:
        self._end_line()
        if attempt.outcome != "succeeded":
            self._news(words.attempt_news(attempt), "yellow" if attempt.outcome else None)

    def _news(self, text: str, color: str | None) -> None:
        self._last_news = text
        console.note(self._prefix + text, color)

    def _end_line(self) -> None:
        if self._marks:
            self._output(self._marks.flush())

    def _output(self, data: bytes) -> None:
        if data:
            console.output(data)


class LineMarks:
    """Starts each line and each `\\r` redraw with a mark. Only whole ones come out."""

    def __init__(self, mark: bytes) -> None:
        self._mark = mark
        self._held = b""
        self._after_return = False

    def feed(self, data: bytes) -> bytes:
        ending = b"\n" if self._after_return and data.startswith(b"\n") else b""  # Of a \r\n.
        self._after_return = data.endswith(b"\r")
        pieces = (self._held + data[len(ending) :]).splitlines(keepends=True)
        self._held = pieces.pop() if pieces and pieces[-1][-1] not in b"\r\n" else b""
        marked = ending + b"".join(self._mark + piece for piece in pieces)
        return marked + self.flush() if len(self._held) > MAX_HELD_BYTES else marked

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held and self._mark + held + b"\n"
