"""The flags that change a task file, and how they are laid over it."""

import re
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from skybus_shared.spec.reader import parse
from skybus_shared.spec.report import Report
from skybus_shared.spec.tree import MAX_DEPTH, Map, Mark, weigh

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_RESOURCE_FLAGS = (
    *("infra", "cloud", "region", "zone", "cpus", "memory", "gpus", "instance_type", "disk_size"),
    *("disk_tier", "network_tier", "local_disk", "use_spot", "image_id", "ports", "priority"),
    "job_recovery",
)
_TIME_FLAGS = ("max_duration", "deadline", "estimated_duration")


class Overrides(BaseModel):
    """Settings that replace the file's, in every task. `none` clears a limit or a resource."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    name: str | None = Field(default=None, description="Name of the task, pipeline or job group.")
    workdir: str | None = Field(default=None, description="Local folder to use as the workdir.")
    git_url: str | None = Field(default=None, description="Git repository to use as the workdir.")
    git_ref: str | None = Field(
        default=None, description="Branch, tag or commit of that repository."
    )
    infra: str | None = Field(default=None, description="Where to run: cloud, cloud/region[/zone].")
    cloud: str | None = Field(default=None, description="The cloud alone. Not with infra.")
    region: str | None = Field(default=None, description="The region alone. Not with infra.")
    zone: str | None = Field(default=None, description="The zone alone. Not with infra.")
    num_nodes: int | str | None = Field(
        default=None, description="Number of nodes, the head included."
    )
    cpus: float | str | None = Field(
        default=None, description="CPUs a node: 4, or 4+ for at least 4."
    )
    memory: float | str | None = Field(
        default=None, description="Memory a node: 16, 16GB, 16+ or 4x."
    )
    gpus: str | None = Field(
        default=None, description="Accelerators a node: H100, H100:8 or 80GB+."
    )
    instance_type: str | None = Field(default=None, description="The cloud's name for the machine.")
    disk_size: float | str | None = Field(
        default=None, description="Boot disk: 256, 256GB or 1.5TB."
    )
    disk_tier: str | None = Field(default=None, description="low, medium, high, ultra or best.")
    network_tier: str | None = Field(default=None, description="standard or best.")
    local_disk: str | None = Field(
        default=None, description="Instance storage, such as nvme:1000+."
    )
    use_spot: bool | None = Field(default=None, description="Whether to use spot machines.")
    image_id: str | None = Field(default=None, description="Machine image, or docker:IMAGE.")
    ports: list[str] = Field(default=[], description="Ports to open, such as 8080 or 8000-8010.")
    priority: int | str | None = Field(
        default=None, description="From -1000 to 1000; higher runs first."
    )
    job_recovery: str | None = Field(default=None, description="FAILOVER or EAGER_NEXT_REGION.")
    max_duration: float | str | None = Field(
        default=None, description="End the task once it has run this long, such as 2h."
    )
    deadline: float | str | datetime | None = Field(
        default=None, description="Finish within this time, as in 12h, or by an ISO 8601 moment."
    )
    estimated_duration: float | str | None = Field(
        default=None, description="How long the task takes when nothing interrupts it."
    )
    max_parallel: int | str | None = Field(
        default=None, description="The most tasks of the job that run at once."
    )
    schedule: str | None = Field(
        default=None, description="Run at these times: five cron fields, or @daily and the like."
    )
    time_zone: str | None = Field(
        default=None, description="The schedule's time zone, such as Europe/Berlin. Default UTC."
    )
    env: dict[str, str] = Field(default={}, description="Environment variables to set.")
    secrets: dict[str, SecretStr] = Field(
        default={}, description="Variables whose values stay hidden."
    )
    config: list[str] = Field(
        default=[], description="Settings of the config section, each as a.b=value."
    )


def flag(field: str) -> Mark:
    return Mark(flag="--secret" if field == "secrets" else "--" + field.replace("_", "-"))


def require_text(value: object, mark: Mark, report: Report) -> None:
    """Refuse what a command line can carry but a YAML file, a message or a variable cannot."""
    if any(_NOT_TEXT.search(text) for text in _texts(value)):
        report.abort(mark, "found a NUL character or bytes that are not UTF-8")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)


def resource_layer(overrides: Overrides) -> Map:
    """The resource flags, as if they were written in `resources`."""
    layer = Map(Mark())
    for field in _RESOURCE_FLAGS:
        value = getattr(overrides, field)
        if value not in (None, []):
            layer.put(field, _as_written(value), flag(field))
    if overrides.estimated_duration is not None:  # The task's own then holds on every alternative.
        layer.put("estimated_duration", None, flag("estimated_duration"))
    return layer


def _as_written(value: object) -> str | None:
    text = ",".join(value) if isinstance(value, list) else str(value)
    return None if text.lower() == "none" else text


def apply_to_header(header: Map, overrides: Overrides, report: Report) -> None:
    """Apply the flags that are about the whole job."""
    if overrides.name is not None:
        header.put("name", overrides.name, flag("name"))
    if overrides.max_parallel is not None:
        header.put("max_parallel", _as_written(overrides.max_parallel), flag("max_parallel"))
    if overrides.schedule is None and overrides.time_zone is None:
        return
    written, mark = header.get("schedule"), header.marks.get("schedule", flag("schedule"))
    schedule = written.overlaid() if isinstance(written, Map) else Map(mark)
    if overrides.schedule is not None:
        schedule.put("cron", _as_written(overrides.schedule), flag("schedule"))
    elif not isinstance(written, Map):
        schedule.put("cron", written, mark)
    if overrides.time_zone is not None:
        schedule.put("time_zone", overrides.time_zone, flag("time_zone"))
        if schedule.get("cron") is None:
            report.refuse(flag("time_zone"), "there is no schedule", "Add --schedule.")
    header.put("schedule", None if schedule.get("cron") is None else schedule, mark)


def apply_to_task(document: Map, overrides: Overrides, report: Report) -> None:
    """Apply every flag but the whole job's, the resources, the variables and the config."""
    report.spend(weigh(overrides.model_dump(exclude_defaults=True)), Mark())  # Once a task.
    if overrides.num_nodes is not None:
        document.put("num_nodes", str(overrides.num_nodes), flag("num_nodes"))
    for field in _TIME_FLAGS:
        if (value := getattr(overrides, field)) is not None:
            document.put(field, _as_written(value), flag(field))
    _apply_workdir(document, overrides, report)


def _apply_workdir(document: Map, overrides: Overrides, report: Report) -> None:
    if overrides.workdir is not None:
        document.put("workdir", overrides.workdir, flag("workdir"))
    if overrides.git_url is None and overrides.git_ref is None:
        return
    if overrides.workdir is not None:
        report.refuse(flag("workdir"), "cannot be used with --git-url or --git-ref")
        return
    written = document.get("workdir")
    if overrides.git_url is None and not isinstance(written, Map):
        report.refuse(flag("git_ref"), "the workdir is not a git repository", "Add --git-url.")
        return
    git = written.overlaid() if isinstance(written, Map) else Map(flag("git_url"))
    for key, value in (("url", overrides.git_url), ("ref", overrides.git_ref)):
        if value is not None:
            git.put(key, value, flag(f"git_{key}"))
    document.put("workdir", git, git.mark)


def config_flags(overrides: Overrides, report: Report) -> Map:
    """Each `--config a.b=value`, as if they were written in one `config`."""
    mark = flag("config")
    config = Map(mark)
    for setting in overrides.config:
        dotted, equals, text = setting.partition("=")
        *parents, last = keys = dotted.strip().split(".")
        if not equals or not all(keys) or len(keys) >= MAX_DEPTH:
            hint = "Write, say, kubernetes.provision_timeout=60."
            report.refuse(mark, "expected KEY=VALUE", hint)
            continue
        node = config
        for key in parents:
            child = node.get(key)
            copy = child.overlaid() if isinstance(child, Map) else Map(mark)
            report.spend(len(copy), mark)
            node.put(key, copy, mark)
            node = copy
        values = parse(text, report, mark)
        node.put(last, values[0][0] if values else None, mark)
    return config
