"""What the checker judges. Times are by this machine's clock, which the jobs share."""

from dataclasses import dataclass, field


@dataclass
class Run:
    """One start of job.sh, as it wrote it down itself."""

    job: str
    attempt: int
    rank: int
    machine: str
    began: float
    last_seen: float
    finished: bool
    output: str

    @classmethod
    def read(cls, path):
        """None if it has yet to write a line."""
        if not (lines := (output := path.read_text()).splitlines()):
            return None
        began, _, attempt, rank, machine = lines[0].split()
        last_seen, word, *_ = lines[-1].split()
        times = float(began), float(last_seen)
        return cls(path.stem, int(attempt), int(rank), machine, *times, word == "finished", output)

    @property
    def log(self):
        return log_name(self.attempt, self.rank)


def log_name(attempt, rank):
    return f"attempt {attempt}, rank {rank}"


@dataclass
class Logs:
    """What one reader was given of a job's output."""

    texts: dict[str, str] = field(default_factory=dict)  # By `log_name`.
    missing_bytes: int = 0  # As it was told.
    is_cut_short: bool = False  # It was told that some of the end may be missing.
    ended: bool = False


@dataclass
class Job:
    """A job that the server has accepted, and what its user was told of it."""

    name: str
    kind: str  # cluster, managed or pool
    ranks: int
    accepted_at: float
    refusal: str | None = None  # Its request failed.
    status: str | None = None  # Once it is final.
    reason: str | None = None
    ended_by: float | None = None
    last_status: str | None = None  # After the campaign.
    cancelled_by: str | None = None  # cancel, stop or down, once that is acknowledged.
    last_attempt: int | None = None  # How many had been ordered by then.
    followed: Logs = field(default_factory=Logs)
    stored: Logs = field(default_factory=Logs)


@dataclass
class Machine:
    """From the cloud's own books."""

    id: str
    status: str
    cost: float


@dataclass
class Strike:
    action: str
    target: str
    began: float
    ended: float
    victim: str | None  # None if it bit nothing.


@dataclass
class Evidence:
    planned: list[tuple[str, str]]  # The action and target of each fault.
    strikes: list[Strike]
    jobs: list[Job]
    runs: list[Run]
    machines: list[Machine]
    processes: list[str]  # Those that are still at work in a machine's folder.
    ledger: dict[str, float]  # By machine.
    answers: int  # Requests that the service has answered.
    troubles: list[str]  # What went wrong in other ways.
