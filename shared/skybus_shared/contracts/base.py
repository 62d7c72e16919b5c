"""The kinds of message, and the error that any of them can end in."""

import uuid
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import ClassVar, Generic, Literal, Self, TypedDict, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

ServiceName = Literal[
    "gateway",
    "optimizer",
    "provisioner",
    "job-controller",
    "serve-controller",
    "log-aggregator",
    "billing",
    "alerts",
]
ProblemCode = Literal[
    "invalid",
    "invalid-task",
    "unsupported",
    "incompatible",
    "misconfigured",
    "unauthorized",
    "forbidden",
    "policy-refused",
    "policy-failed",
    "not-found",
    "job-not-found",
    "conflict",
    "too-large",
    "rate-limited",
    "no-capacity",
    "over-budget",
    "provider-failed",
    "unavailable",
    "internal",
]


def title_of(service: str) -> str:
    """As it follows "the" in a sentence."""
    return f"{service} service" if service in ("billing", "alerts") else service


def new_id() -> str:
    return uuid.uuid4().hex


def now() -> datetime:
    return datetime.now(UTC)


class Model(BaseModel):
    # Unknown fields are ignored, so that a newer service can talk to an older one.
    model_config = ConfigDict(
        frozen=True, ser_json_bytes="base64", val_json_bytes="base64", hide_input_in_errors=True
    )


class Ownership(TypedDict):
    owner: str
    workspace: str


SERVER: Ownership = {"owner": "skybus", "workspace": "default"}  # For what no user asked for.


class Owned(Model):
    owner: str
    workspace: str

    def ownership(self) -> Ownership:
        """To hand on: whatever follows from a thing belongs to the same user and workspace."""
        return {"owner": self.owner, "workspace": self.workspace}


class Problem(Model):
    code: ProblemCode
    detail: str
    hint: str | None = Field(default=None, description="What to do next.")

    def for_anyone(self) -> "Problem":
        """A mistake in the server's settings may name any workspace, and quote its values."""
        if self.code != "misconfigured":
            return self
        hint = "An admin finds it with `skybus check`, or in the server's log."
        return Problem(code=self.code, detail="The server's config.yaml has a mistake.", hint=hint)


class Refusal(Exception):
    """An answer of no, for the user to read. It is never retried."""

    def __init__(self, code: ProblemCode, detail: str, hint: str | None = None) -> None:
        super().__init__(detail)
        self.problem = Problem(code=code, detail=detail, hint=hint)

    @classmethod
    def no_cluster(cls, name: str) -> "Refusal":
        return cls("not-found", f"There is no cluster named {name}.", "`skybus status` lists them.")

    @classmethod
    def managed(cls, name: str, keeper: str) -> "Refusal":
        hint = "Use `skybus jobs` or `skybus serve`, or another cluster."
        return cls("conflict", f"Cluster {name} belongs to {keeper}.", hint)

    @classmethod
    def not_yours(cls, thing: str, owner: str) -> "Refusal":
        detail = f"{thing} is {owner}'s, and only its owner or an admin may change or enter it."
        return cls("forbidden", detail)

    @classmethod
    def no_job(cls, cluster: str, job_id: int | None) -> "Refusal":
        detail = f"Cluster {cluster} has no {'jobs' if job_id is None else f'job {job_id}'}."
        return cls("job-not-found", detail, f"`skybus queue {cluster}` lists its jobs.")


Item = TypeVar("Item")
Reply = TypeVar("Reply", bound=Model)


class Page(Model, Generic[Item]):
    items: list[Item]
    next: str | None = Field(default=None, description="Pass as `after` to get the next page.")

    @classmethod
    def cut(cls, found: list[Item], limit: int, cursor: Callable[[Item], str]) -> Self:
        """`found` was read with room for one more than the limit, to learn if there are more."""
        return cls(items=found[:limit], next=cursor(found[limit - 1]) if found[limit:] else None)


class Message(Owned):
    route: ClassVar[str]  # The subject, or the wildcard, that this type is sent on.
    # Those of one transaction travel together, and fail together. So none may be refused.
    bundled: ClassVar[bool] = False

    def bus_subject(self) -> str:
        return self.route


class Command(Message):
    """Asks one service for a change. It waits in the stream while that service is down."""

    service: ClassVar[ServiceName]
    request_id: str | None = None  # The API request to answer, if any.
    # The gateway's ruling on a caller who is no admin. Only the service knows whose a thing is.
    own_only: bool = False

    def __init_subclass__(cls, *, to: ServiceName, name: str) -> None:
        super().__init_subclass__()
        cls.service = to
        cls.route = f"skybus.cmd.{to}.{name}"

    def require_right_to(self, thing: str, owner: str) -> None:
        if self.own_only and owner != self.owner:
            raise Refusal.not_yours(thing, owner)


class Query(Message, Generic[Reply]):
    """Asks one service a question, now. Nothing of it is stored."""

    service: ClassVar[ServiceName]
    seconds: ClassVar[float] = 5  # How long its answer may take.

    def __init_subclass__(cls, *, to: ServiceName | None = None, name: str = "") -> None:
        super().__init_subclass__()
        if to is not None:  # Query[Reply] is itself a subclass, and has no address.
            cls.service = to
            cls.route = f"skybus.qry.{to}.{name}"

    @classmethod
    def reply_type(cls) -> type[Reply]:
        parent: type[BaseModel] = cls.__mro__[1]
        reply: type[Reply] = parent.__pydantic_generic_metadata__["args"][0]
        return reply


class Event(Message):
    """Says that an entity changed, as CloudEvents 1.0 JSON. `data` is the entity's whole state."""

    noun: ClassVar[str]
    types: ClassVar[tuple[str, ...]]  # Every `type` that it is sent with.
    schema_name: ClassVar[str]

    specversion: Literal["1.0"] = Field(default="1.0", description="Of CloudEvents.")
    id: str = Field(default_factory=new_id, description="The same if it is delivered again.")
    source: str = Field(description="The service that owns the entity.")
    type: str = Field(description="`skybus.NOUN.VERB`.")
    subject: str = Field(description="The entity's id.")
    time: datetime = Field(default_factory=now, description="When the change was made.")
    datacontenttype: Literal["application/json"] = Field(
        default="application/json", description="That of `data`."
    )
    dataschema: str = Field(
        default="",
        validate_default=True,
        description="Names the schema of `data`, and ends in its version.",
    )
    entityversion: int = Field(description="Of two events about an entity, the higher is newer.")

    def __init_subclass__(cls, *, noun: str, verbs: Iterable[str] = (), version: int = 1) -> None:
        """A status may be given as a verb. `version` grows when a field goes or changes."""
        super().__init_subclass__()
        cls.noun, cls.route = noun, f"skybus.evt.{noun}.*"
        cls.types = tuple(f"skybus.{noun}.{verb.lower()}" for verb in verbs)
        cls.schema_name = f"urn:skybus:schema:{noun}:{version}"

    @field_validator("dataschema")
    @classmethod
    def _own_unless_given(cls, given: str) -> str:
        return given or cls.schema_name

    @classmethod
    def about(cls, subject: str, version: int, data: Owned, source: ServiceName, kind: str) -> Self:
        """`kind` is NOUN.VERB."""
        head = {"source": f"/skybus/{source}", "type": f"skybus.{kind}", "subject": subject}
        return cls.model_validate(
            head | data.ownership() | {"entityversion": version, "data": data}
        )

    def bus_subject(self) -> str:
        return self.type.replace("skybus.", "skybus.evt.", 1)
