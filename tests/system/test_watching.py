"""Every change is an event, and every request a trace. Neither ever holds a secret."""

import asyncio
import base64
import json
import threading

import asyncpg
import nats
import pytest

from skybus import Task
from tests.system.deployment import SERVICES, wait_for_file
from tests.waiting import until


def test_one_launch_is_one_trace_across_the_services(bus, traces):
    request = bus.client.launch(Task.from_command("echo traced"), "traced")
    bus.finish(request.jobs[0])
    steps = {
        ("gateway", "POST /v1/clusters"),
        ("provisioner", "LaunchCluster"),
        ("optimizer", "PlaceCluster"),
        ("provisioner", "create machine"),
        ("provisioner", "open link"),
        ("provisioner", "node: run"),
        ("job-controller", "SubmitJob"),
        ("provisioner", "AssignAttempt"),
        ("job-controller", "RecordProgress"),
        ("log-aggregator", "LogChunk"),
        ("log-aggregator", "CloseLog"),
    }

    def whole_trace():
        spans = [span for span in traces.spans if span.trace == request.trace_id]
        ids = {b"", *(span.id for span in spans)}
        complete = steps <= {span[:2] for span in spans} and all(
            span.parent in ids for span in spans
        )
        return complete and spans

    spans = until(whole_trace)
    assert {span.service for span in spans} == set(SERVICES) - {"serve-controller"}
    assert [span.name for span in spans if not span.parent] == ["POST /v1/clusters"]


def test_changes_are_cloud_events_with_growing_versions(bus):
    job = bus.launch("told", "run: echo hi")
    bus.finish(job)
    cluster = bus.client.down("told").cluster

    def events_of(subject):
        events = [json.loads(message.data) for message in bus.stream("SKYBUS_EVENTS")]
        return [event for event in events if event["subject"] == subject]

    until(lambda: events_of(cluster.id)[-1]["type"] == "skybus.cluster.terminated")
    for subject, noun, verbs in [
        (cluster.id, "cluster", ["created", "up", "terminated"]),
        (job.uid, "job", ["submitted", "succeeded"]),
    ]:
        events = events_of(subject)
        assert [event["entityversion"] for event in events] == list(range(1, len(events) + 1))
        types = [f"skybus.{noun}.{verb}" for verb in verbs]
        assert [event["type"] for event in events if event["type"] in types] == types
        for event in events:
            assert (event["specversion"], event["owner"], event["workspace"]) == (
                "1.0",
                "tester",
                "default",
            )
            assert event["data"]["version"] == event["entityversion"]


def test_a_secret_reaches_the_job_and_nothing_else(bus, traces, tmp_path):
    secret = "swordfish-0123456789-tuna"
    on_the_bus, listening, done = [], threading.Event(), threading.Event()

    async def listen():
        async with await nats.connect(bus.backends.nats_url) as connection:

            async def keep(message):
                on_the_bus.append(message.data)

            await connection.subscribe(">", cb=keep)
            await connection.flush()
            listening.set()
            await asyncio.to_thread(done.wait)

    listener = threading.Thread(target=lambda: asyncio.run(listen()))
    listener.start()
    try:
        listening.wait()
        text = f"""
secrets: {{KEY: {secret}}}
setup: echo "setup sees $KEY"
run: set -x; echo -n $KEY > {tmp_path}/seen; echo "run sees $KEY"; {wait_for_file(tmp_path / "go")}
"""
        replies = [bus.http.post("/v1/validate", content=text).content]
        for query in f"env=KEY={secret}", f"secret=KEY={secret}":
            replies.append(bus.http.post(f"/v1/validate?{query}", content=text).content)
        job = bus.launch("secretive", text)
        unreachable = f"workdir: {{url: 'file://me:{secret}@/nowhere'}}"
        replies.append(bus.finish(bus.launch("secretive", unreachable))[1])
        until(lambda: b"run sees" in bus.output(job))
        assert len(bus.sql("SELECT 1 FROM gateway.secrets WHERE id = $1", job.uid)) == 1
        files = [
            path.read_bytes()
            for path in bus.node_home("secretive").rglob("*")
            if path.is_file() and not path.is_symlink()
        ]
        (tmp_path / "go").touch()
        replies.append(bus.finish(job)[1])
    finally:
        done.set()
        listener.join()
    replies += [
        bus.http.get(f"/v1/{path}").content
        for path in ("requests", "clusters", "clusters/secretive/jobs")
    ]
    until(lambda: not bus.sql("SELECT 1 FROM gateway.secrets WHERE id = $1", job.uid))
    last = bus.client.exec(Task.from_command("echo last"), "secretive")
    bus.finish(last.jobs[0])
    down = bus.client.down("secretive")
    # Each service exports its spans in order, so all that came before these are in.
    awaited = {(last.trace_id, name) for name in ("job-controller", "log-aggregator")}
    awaited |= {(down.trace_id, name) for name in ("gateway", "provisioner")}
    until(lambda: awaited <= {(span.trace, span.service) for span in traces.spans})
    # The servers' own files: tables, write-ahead log, streams, objects and every process's log.
    files += [path.read_bytes() for path in bus.folder.rglob("*") if _is_readable(path)]

    assert (tmp_path / "seen").read_text() == secret
    assert any(b"setup sees" in content for content in files)
    assert any(b"sealed" in message for message in on_the_bus)
    spellings = [secret.encode()] + [
        base64.b64encode(secret[skip:].encode())[:24] for skip in range(3)
    ]
    for content in [*files, *replies, *on_the_bus, *(span.text.encode() for span in traces.spans)]:
        assert not any(spelling in content for spelling in spellings)


def _is_readable(path):
    return path.is_file() and path.suffix not in (".so", ".pyz") and path.stat().st_size <= 2**25


def test_a_service_has_no_right_to_the_schema_of_another(bus):
    async def read(variable, table):
        connection = await asyncpg.connect(bus.backends.environment()[variable])
        try:
            return await connection.fetchval(f"SELECT version_num FROM {table}.alembic_version")
        finally:
            await connection.close()

    schemas = dict(
        zip(SERVICES, ("gateway", "optimizer", "provisioner", "jobs", "serve", "logs"), strict=True)
    )
    for service, own in schemas.items():
        variable = f"SKYBUS_{service.upper().replace('-', '_')}_DATABASE_URL"
        assert asyncio.run(read(variable, own))
        for other in set(schemas.values()) - {own}:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                asyncio.run(read(variable, other))
