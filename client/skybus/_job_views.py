"""A managed job's shape, and what became of a task's time."""

from dataclasses import dataclass
from datetime import datetime

from skybus._history import Try
from skybus._managed import ManagedTask, TaskAttempt


@dataclass(frozen=True)
class MatrixAxis:
    name: str
    values: list[str]


@dataclass(frozen=True)
class GraphStep:
    """One task of the file. In a sweep, many tasks are made from it."""

    name: str | None
    depends_on: list[int]  # Positions in `steps`.
    primary: bool  # False for those of a job group that only serve the others.
    resources: str  # What it asks for, in words.
    matrix: list[MatrixAxis]  # Among its tasks, the last changes fastest.
    repeats: int  # Of each combination.
    first_task: int  # The index of the first of its tasks. The others follow.
    statuses: list[str]  # Of each of its tasks.


@dataclass(frozen=True)
class JobGraph:
    steps: list[GraphStep]


@dataclass(frozen=True)
class TaskWait:
    """A stretch of time in which a task had no attempt, for one reason."""

    status: str
    reason: str
    started_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class TaskTry(Try):
    cluster: str


@dataclass(frozen=True)
class Timeline:
    """Each list has the last 500, oldest first."""

    task: ManagedTask
    submitted_at: datetime
    waits: list[TaskWait]
    tries: list[TaskTry]
    attempts: list[TaskAttempt]
    cost: float  # Dollars, for its own clusters' time until now.
