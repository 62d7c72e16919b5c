"""Between the provisioner's records and the link's protocol. What a node sends is checked here."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from skybus_provisioner.providers.protocol import Instance
from skybus_provisioner.records import Assignment, Script
from skybus_shared.contracts.attempts import Phase, Progress, Upload
from skybus_shared.contracts.base import Model
from skybus_shared.contracts.clusters import AutostopRule
from skybus_shared.contracts.placement import STOP, Machine
from skybus_shared.link import protocol
from skybus_shared.link.frames import printable
from skybus_shared.manifest import DIGEST_PATTERN
from skybus_shared.runtime.config import Config
from skybus_shared.spec import TaskConfig

Text = Annotated[str, AfterValidator(lambda text: printable(text[:1000].encode()))]
Offset = Annotated[int, Field(ge=0, le=2**60)]
Moment = Annotated[float, Field(ge=0, le=2**35)]
_PHASES = {
    "image": Phase.IMAGE,
    **dict.fromkeys(("files", "git"), Phase.FILES),
    "setup": Phase.SETUP,
    "run": Phase.RUN,
}


class Hello(Model):
    protocol: int
    pid: int
    hostname: Text
    python: Text


class Report(Model):
    id: str
    step: Annotated[int, Field(ge=0)]
    waiting: bool
    outcome: protocol.Outcome | None
    exit_code: Annotated[int, Field(ge=-255, le=255)] | None
    reason: Text | None
    started_at: Moment | None
    ended_at: Moment | None
    log_size: Offset | None
    drained: bool


class LogHeader(Model):
    attempt: str
    offset: Offset


class BlobRequest(Model):
    digests: Annotated[
        list[Annotated[str, Field(pattern=DIGEST_PATTERN)]],
        Field(max_length=protocol.MAX_BLOBS_PER_REQUEST),
    ]


def steps_of(script: Script | None) -> list[protocol.Step]:
    if script is None:
        return []
    steps: list[protocol.Step] = [{"kind": "image"}] if script.in_container else []
    steps += [
        {
            "kind": "files",
            "upload": source.manifest,
            "destination": source.destination,
            "order": script.job_id,
        }
        if isinstance(source, Upload)
        else {
            "kind": "git",
            "url": source.url,
            "ref": source.ref,
            "destination": source.destination,
        }
        for source in script.files
    ]
    if script.setup:
        steps.append({"kind": "setup", "script": script.setup, "env": script.setup_env})
    if script.run:
        steps.append({"kind": "run", "script": script.run, "env": script.run_env})
    return steps


def desired_attempt(assignment: Assignment, *, cancel: bool) -> protocol.DesiredAttempt:
    steps = steps_of(assignment.script)
    return {
        "id": assignment.attempt_id,
        "job": assignment.job_uid,
        "epoch": assignment.epoch,
        "allowed_steps": sum(assignment.run_allowed or step["kind"] != "run" for step in steps),
        "cancel": cancel,
        "spec": None,
    }


def progress_of(report: Report, assignment: Assignment) -> Progress:
    steps = steps_of(assignment.script)
    if report.waiting and report.outcome is None:
        phase = Phase.READY
    else:
        phase = _PHASES[steps[min(report.step, len(steps) - 1)]["kind"]] if steps else Phase.READY
    return Progress(
        phase=phase,
        outcome=report.outcome,
        exit_code=report.exit_code,
        reason=report.reason,
        started_at=_time_of(report.started_at),
        ended_at=_time_of(report.ended_at),
    )


def _time_of(moment: float | None) -> datetime | None:
    return datetime.fromtimestamp(moment, UTC) if moment else None


def container_of(
    node_id: str, machine: Machine, instance: Instance, config: TaskConfig | None
) -> protocol.Container | None:
    if not (machine.image and instance.engines):
        return None
    return {
        "name": f"skybus-{node_id}",
        "image": machine.image,
        "engines": instance.engines,
        "options": config.docker.run_options if config and config.docker else [],
        "gpus": instance.gpus,
    }


def idle_rule(
    rule: AutostopRule | None, idle_for: float, machine: Machine, instance: Instance, config: Config
) -> protocol.IdleRule | None:
    if rule is None or instance.halt_command is None:
        return None
    seconds, away = rule.idle_minutes * 60, config.autostop_away_seconds
    return {
        "idle_seconds": seconds,
        "away_seconds": away,
        # One that cannot be started again would take its jobs' outcomes and output with it.
        "owed_seconds": away
        if STOP in machine.features
        else max(away, config.autostop_owed_seconds),
        "deadline_seconds": max(seconds - idle_for, 0) if rule.wait_for == "none" else None,
        "command": instance.halt_command,
    }
