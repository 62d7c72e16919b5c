"""config.yaml: the settings that users change while the server runs."""

from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    StringConstraints,
    model_validator,
)

from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.runtime.auth_config import Auth
from skybus_shared.runtime.config_values import (
    Section,
)
from skybus_shared.runtime.isolation_config import Isolation, Places
from skybus_shared.runtime.limit_config import Limits
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.log_config import Logs
from skybus_shared.runtime.metric_config import Metrics
from skybus_shared.runtime.policy_config import AdminPolicy, TaskRules
from skybus_shared.runtime.price_config import Prices, Shortages
from skybus_shared.spec import load_settings
from skybus_shared.spec.errors import Invalid, did_you_mean
from skybus_shared.spec.infra import installed_providers

WorkspaceName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?$")]


def provisioners_sections() -> list[str]:
    """Only the provisioner knows what may be in them."""
    return ["storage", *sorted(installed_providers())]


class Workspace(BaseModel):
    """It may also have `storage` and a section for each provider, which the provisioner checks."""

    model_config = ConfigDict(extra="allow")

    # All of the server's, unless given. A list whose last line was deleted must not open them all.
    providers: Annotated[Places | None, BeforeValidator(lambda v: [] if v is None else v)] = None
    """Where it may launch, each as `CLOUD[/REGION[/ZONE]]`. Blank is nowhere; left out,
    anywhere."""
    isolation: Isolation = Isolation()
    """Added to the server's."""
    task_config: TaskRules | None = None
    """Added to the server's. Where both give a value, this wins."""

    @model_validator(mode="after")
    def _others_are_providers(self) -> Self:
        for key in self.model_extra or ():
            if key not in (known := [*type(self).model_fields, *provisioners_sections()]):
                raise Invalid(f"unknown key {key!r}", did_you_mean(key, known), (key,))
        return self


class ManagedJobs(Section):
    checkpoint_seconds: float = Field(default=60, ge=0.1, le=86_400)
    """Between saves, where a task gives no `checkpoint_interval`."""
    max_save_gb: float = Field(default=100, gt=0, le=100_000)
    """For one rank's checkpoint, and for its artifacts."""
    max_clusters: int = Field(default=100, ge=1, le=10_000)
    """For one job at a time, where it gives no `max_parallel`."""
    silence_seconds: float = Field(default=900, ge=1, le=365 * 86_400)
    """How long a node may be out of contact before its cluster is terminated."""
    idle_seconds: float = Field(default=600, ge=1, le=365 * 86_400)
    """How long a rented machine with no work goes without the server before it stops itself."""
    keep_days: float = Field(default=7, ge=0, le=3650)
    """For an ended job's checkpoints; if it did not succeed, also its secrets and uploads."""


class Serving(Section):
    host: IPvAnyAddress | None = None
    """What endpoints listen on, in place of `SKYBUS_SERVE_HOST`. Read when the load balancer
    starts."""
    public_host: Annotated[str, StringConstraints(pattern=r"^[-0-9a-zA-Z_.:]{1,253}$")] | None = (
        None
    )
    """The name in endpoints' URLs, if that is another."""
    first_port: int = Field(default=30001, ge=1, le=65535)
    """Services get the free ports from here up."""
    always_link: bool = False
    """Sends all requests through the nodes' links, and none straight to a replica."""
    workers: int = Field(default=1, ge=1, le=64)
    """The load balancer's processes."""


class Tokens(Section):
    days: float = Field(default=90, gt=0, le=3650)
    """How long a token lasts, unless `tokens create` says."""
    max_days: float = Field(default=365, gt=0, le=3650)
    """The longest that one may last."""


class Audit(Section):
    keep_days: float = Field(default=400, ge=1, le=36_500)
    """How long an entry is kept."""


class KeptRequests(Section):
    keep_days: float = Field(default=90, ge=1, le=36_500)
    """How long one is kept after it has ended, and so how long its idempotency key holds."""


class KeptUploads(Section):
    # The least must outlast an upload, and a command's way from one service to the next.
    keep_days: float = Field(default=7, ge=0.1, le=36_500)
    """How long an upload is kept after anything last needed it."""


class Config(BaseModel):
    """config.yaml, but for the providers' sections. The provisioner adds and checks those."""

    workspaces: dict[WorkspaceName, Workspace | None] = {}
    """Workspaces besides `default`. Each may also have `storage` and providers' sections, which are
    laid over the server's."""
    isolation: Isolation = Isolation()
    """What tasks may do on a shared server."""
    admin_policy: AdminPolicy | None = None
    """Code that changes or refuses each request. A class or a URL alone will do."""
    task_config: TaskRules | None = None
    """What the admin decides about every task's `config`."""
    active_workspace: str | None = None
    """The commands' workspace. Only they read it: a standalone server shares their file."""
    jobs_per_node: int = Field(default=64, ge=1)
    """How many jobs one node runs at once."""
    cancel_grace_seconds: float = Field(default=10, ge=0, le=3600)
    """Between SIGTERM and SIGKILL, for jobs that start from now on."""
    autostop_away_seconds: float = Field(default=60, ge=1, le=3600)
    """How long a node must be without the server before it applies its autostop itself."""
    autostop_owed_seconds: float = Field(default=3600, ge=0, le=365 * 86_400)
    """The same, if it holds output and cannot be started again."""
    keep_stopped_days: float | None = Field(default=None, ge=1, le=36_500)
    """Takes down a cluster, with its disks, once it has been stopped for this long."""
    must_end_own_bill: bool = False
    """Rents only where a node can end its own bill while the server is away."""
    retry_until_up_seconds: float = Field(default=30, ge=0.1, le=3600)
    """The first pause of `--retry-until-up`."""
    sweep_seconds: float = Field(default=60, ge=1, le=86_400)
    """How often each provider's machines are compared with the records."""
    stray_grace_seconds: float = Field(default=600, ge=0, le=365 * 86_400)
    """How long a machine with our tag and no record is left before it is terminated."""
    jobs: ManagedJobs = ManagedJobs()
    """Managed jobs and pools."""
    serve: Serving = Serving()
    """The load balancer."""
    tokens: Tokens = Tokens()
    """Bearer tokens."""
    audit: Audit = Audit()
    """The audit log."""
    requests: KeptRequests = KeptRequests()
    """The record of each write call."""
    uploads: KeptUploads = KeptUploads()
    """Workdirs and other local files that were sent."""
    alerts: Alerts = Alerts()
    """Who is told of which events."""
    auth: Auth = Auth()
    """Single sign-on."""
    limits: Limits = Limits()
    """What one caller may ask of each gateway replica."""
    logs: Logs = Logs()
    """Keeping and forwarding jobs' output."""
    metrics: Metrics = Metrics()
    """Measuring the use of nodes."""
    prices: Prices = Prices()
    """What plans and the ledger take things to cost."""
    shortages: Shortages = Shortages()
    """How long other launches keep away from a place, by what happened there."""


Model = TypeVar("Model", bound=Config)


def live_config(path: Path, model: type[Model]) -> LiveFile[Model]:
    return LiveFile(path, lambda content: load_settings(content, model, filename=path.name))
