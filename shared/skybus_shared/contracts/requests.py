"""What other services tell, and ask of, the gateway."""

from typing import Any, Self

from skybus_shared.contracts.base import Command, Model, Owned, Problem, Query
from skybus_shared.contracts.clusters import Cluster, Note
from skybus_shared.contracts.jobs import Job
from skybus_shared.contracts.managed import ManagedJob
from skybus_shared.contracts.pools import Pool
from skybus_shared.contracts.serving import ModelService


class AnswerRequest(Command, to="gateway", name="answer_request"):
    """How a command is getting on. An owner may answer many times, the last with `done`."""

    answered_request: str
    done: bool
    problem: Problem | None = None
    notes: list[Note] = []
    warnings: list[str] = []
    cluster: Cluster | None = None
    jobs: list[Job] = []
    managed_jobs: list[ManagedJob] = []
    pool: Pool | None = None
    model_service: ModelService | None = None

    @classmethod
    def to(cls, asker: Owned, request_id: str, *, done: bool, **news: Any) -> Self:
        return cls(**asker.ownership(), answered_request=request_id, done=done, **news)


class ForgetSecrets(Command, to="gateway", name="forget_secrets"):
    secrets_id: str


class SealedSecrets(Model):
    sealed: bytes


class RevealSecrets(Query[SealedSecrets], to="gateway", name="reveal_secrets"):
    """The values come back encrypted to a key that the asker made for this one query."""

    secrets_id: str
    public_key: bytes
    names: list[str] | None = None  # Only these.
