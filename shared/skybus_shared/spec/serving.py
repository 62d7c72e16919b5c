"""The `service` and `pool` sections."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_core import from_json

from skybus_shared.spec.errors import Invalid, quote
from skybus_shared.spec.values import (
    BY_SHAPE,
    IF_MAP,
    OTHERWISE,
    Amount,
    Count,
    Duration,
    FreeValue,
    Seconds,
    Section,
    one_of,
)

MAX_WORKERS = 1000
MAX_REPLICAS = 1000

_DELAYS = {"upscale_delay_seconds": 300, "downscale_delay_seconds": 1200}
_BY_INSTANCE = "instance_aware_least_load"
_TARGETS = "target_qps_per_replica", "target_concurrency_per_replica", "target_latency_seconds"


def _probe_path(path: str) -> str:
    if not path.startswith(("/", "${")):
        raise Invalid(f"{quote(path)} does not start with a slash", "Write, say, /health.")
    return path


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[-!#$%&'*+.^_`|~0-9a-zA-Z]{1,200}", name):
        raise Invalid(f"{quote(name)} is not a header's name", "Write, say, X-Session-Id.")
    return name


def _header_value(value: str) -> str:
    if re.search(r"[\0\r\n]", value.strip()):
        raise Invalid("a header's value cannot have several lines")
    return value


def _json_body(value: object) -> object:
    try:
        body = from_json(value, allow_inf_nan=False) if isinstance(value, str) else value
    except ValueError as error:
        raise Invalid(f"invalid JSON: {error}", "Write the body as a YAML map instead.") from None
    if not isinstance(body, dict | list):
        raise Invalid("expected a map, or JSON text that holds one")
    return body


HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
Replicas = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
Target = Annotated[Amount, Field(ge=0.000001)]
Port = Annotated[int, Field(ge=1, le=65535)]


class ReadinessProbe(Section):
    defaults: ClassVar = {
        "initial_delay_seconds": 1200,
        "timeout_seconds": 15,
        "endpoint_probe_interval_seconds": 10,
        "consecutive_failure_threshold_timeout": 180,
    }
    short_key = "path"

    path: Annotated[str, AfterValidator(_probe_path)]
    """What is asked for. A 2xx means ready."""
    initial_delay_seconds: Seconds | None = None
    """How long after the start of `run` a replica may take to get ready."""
    timeout_seconds: Duration | None = None
    """For one probe."""
    endpoint_probe_interval_seconds: Duration | None = None
    """Between the probes of a ready replica."""
    consecutive_failure_threshold_timeout: Seconds | None = None
    """How long it may then fail them before it is replaced."""
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """To send with each probe."""
    post_data: Annotated[FreeValue, BeforeValidator(_json_body)] | None = None
    """A map or JSON text to send, which makes the probe a POST."""


QpsTarget = Annotated[Annotated[dict[str, Target], IF_MAP] | Annotated[Target, OTHERWISE], BY_SHAPE]


class ReplicaPolicy(Section):
    defaults: ClassVar = _DELAYS

    min_replicas: Replicas
    """The fewest. With 0, the service sleeps until a request comes."""
    max_replicas: Replicas | None = None
    """The most. A range needs a target, and a target needs this."""
    target_qps_per_replica: QpsTarget | None = None
    """Requests a second. A map by accelerator goes with `instance_aware_least_load`."""
    target_concurrency_per_replica: Target | None = None
    """Requests in flight."""
    target_latency_seconds: Annotated[Seconds, Field(ge=0.001)] | None = None
    """Time to the body's first byte, at the 95th percentile."""
    window_seconds: Annotated[Seconds, Field(ge=1, le=3600)] | None = None
    """Over which traffic is measured. By default 60."""
    num_overprovision: Replicas | None = None
    """Spares, above what the traffic wants."""
    upscale_delay_seconds: Seconds | None = None
    """How long a wish for more must last."""
    downscale_delay_seconds: Seconds | None = None
    """How long a wish for fewer must last."""
    base_ondemand_fallback_replicas: Replicas | None = None
    """So many of a spot service's replicas are always on demand."""
    dynamic_ondemand_fallback: bool | None = None
    """On-demand replicas stand in for missing spot ones."""
    spot_placer: Annotated[str, one_of("dynamic_fallback")] | None = None
    """Keeps away from zones that have lately preempted this service."""

    @model_validator(mode="after")
    def _can_scale(self) -> Self:
        targets = [key for key in _TARGETS if getattr(self, key)]
        if self.max_replicas is None:
            if targets:
                raise Invalid("needs 'max_replicas' too", at=(targets[0],))
        elif self.max_replicas < self.min_replicas:
            raise Invalid("is less than 'min_replicas'", at=("max_replicas",))
        elif self.max_replicas > self.min_replicas and not targets:
            raise Invalid(
                "a range of replicas needs 'target_qps_per_replica' to scale by",
                f"Add it, {_TARGETS[1]!r} or {_TARGETS[2]!r}; or make the two limits equal.",
                ("max_replicas",),
            )
        return self


class LoadBalancer(Section):
    defaults: ClassVar = {"stream_timeout_seconds": 120}

    stream_timeout_seconds: Duration | None = None
    """How long a request may pass no byte either way."""
    affinity_header: HeaderName | None = None
    """Requests with the same value in this header go to the same replica."""
    hold_seconds: Annotated[Seconds, Field(le=86_400)] | None = None
    """How long a request waits while no replica is ready. By default 300."""
    max_held_requests: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """How many may wait so. By default 1,000."""
    drain_seconds: Annotated[Seconds, Field(le=86_400)] | None = None
    """How long a replica that is to go may finish its requests. By default 120."""
    port: Port | None = None
    """The endpoint's, in place of the next free one. It cannot change later."""


class Tls(Section):
    keyfile: str
    """The private key in PEM, on your machine."""
    certfile: str
    """The certificate chain in PEM, on your machine."""


class Service(Section):
    defaults: ClassVar = {"load_balancing_policy": "least_load"}

    readiness_probe: ReadinessProbe | None = None
    """How a replica is known to be ready. By default `/`."""
    replicas: Replicas | None = None
    """A fixed count, by default 1. Not with `replica_policy`."""
    replica_policy: ReplicaPolicy | None = None
    """How the count follows the traffic."""
    ports: Port | None = None
    """The replica's port that gets the traffic. By default the one in `resources.ports`."""
    load_balancing_policy: (
        Annotated[str, one_of("least_load", "round_robin", _BY_INSTANCE)] | None
    ) = None
    """How a request's replica is chosen."""
    load_balancer: LoadBalancer | None = None
    """How the endpoint treats requests."""
    tls: Tls | None = None
    """Makes the endpoint HTTPS."""
    bearer_token: str | None = None
    """What callers must send. Best given as a secret's name, `$API_KEY`."""
    update_timeout_seconds: Duration | None = None
    """For an update's next replica to get ready. By default an hour more than the initial delay."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        policy = self.replica_policy
        if policy and self.replicas is not None:
            raise Invalid("cannot be used with 'replica_policy'", "Keep one.", ("replicas",))
        by_accelerator = policy is not None and isinstance(policy.target_qps_per_replica, dict)
        if by_accelerator != (self.load_balancing_policy == _BY_INSTANCE):
            raise Invalid(
                f"{_BY_INSTANCE} and a 'target_qps_per_replica' for each accelerator "
                "need each other",
                at=("load_balancing_policy",),
            )
        return self

    def with_defaults(self) -> Self:
        filled = {
            "readiness_probe": self.readiness_probe or ReadinessProbe(path="/"),
            "replicas": 1 if self.replicas is None and not self.replica_policy else self.replicas,
        }
        return super().with_defaults().model_copy(update=filled)


Workers = Annotated[int, Field(ge=0, le=MAX_WORKERS)]


class Pool(Section):
    workers: Workers | None = None
    """A fixed count, by default 1."""
    min_workers: Workers | None = None
    """The fewest, by default `workers`."""
    max_workers: Workers | None = None
    """The most. The pool then follows its queue. `min_workers` and the next three need it."""
    queue_length_threshold: Count | None = None
    """How many tasks must wait before it grows. By default 1."""
    upscale_delay_seconds: Seconds | None = None
    """How long they must have waited. By default 0."""
    downscale_delay_seconds: Seconds | None = None
    """How long a worker is idle before it goes. By default 1200."""
    preemption_grace_seconds: Seconds | None = None
    """If set, a task gives way to one of higher priority, with this long to save."""

    @model_validator(mode="after")
    def _can_scale(self) -> Self:
        if self.max_workers is None:
            for key in ("min_workers", "queue_length_threshold", *_DELAYS):
                if getattr(self, key) is not None:
                    raise Invalid("needs 'max_workers' too", at=(key,))
        elif self.max_workers < self.fewest_workers:
            raise Invalid("is less than the smallest number of workers", at=("max_workers",))
        return self

    @property
    def fewest_workers(self) -> int:
        return next(count for count in (self.min_workers, self.workers, 1) if count is not None)

    def with_defaults(self) -> Self:
        if self.max_workers is None:
            return self.model_copy(update={"workers": self.fewest_workers})
        scaling = {"min_workers": self.fewest_workers, "queue_length_threshold": 1, **_DELAYS}
        scaling["upscale_delay_seconds"] = 0
        return self.model_copy(update=scaling | self.model_dump(exclude_none=True))
