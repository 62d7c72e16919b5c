"""Traces, health and dead letters, with each service in a process of its own."""

import json
import re

import pytest

from skybus import Client, Task
from skybus._errors import AccessError
from tests.system.deployment import wait_for_file
from tests.waiting import until


def test_a_trace_shows_where_a_launch_spent_its_time_also_across_a_crash(bus, skybus, tmp_path):
    bus.configure(sim={"enabled": True, "create_seconds": 0.3, "listing_lag_seconds": 0.2})
    (tmp_path / "work").mkdir()
    text = f"workdir: {tmp_path}/work\nsetup: {wait_for_file(tmp_path / 'go')}\nrun: sleep 0.2"
    request = bus.client.launch(Task.from_yaml(text, infra="sim"), "timed")
    diagnostics = bus.client.diagnostics
    until(lambda: diagnostics.trace(request.id).unfinished == "setup")

    bus.kill("provisioner")
    states = until(lambda: diagnostics.health().services)
    assert (states["provisioner"], states["optimizer"]) == ("not answering", "ok")
    assert "provisioner: not answering" in skybus("api", "info").out
    (tmp_path / "go").touch()
    bus.start("provisioner")
    bus.finish(request.job)

    trace = skybus.json("trace", request.id[:8])
    spent = {phase["name"]: phase["seconds"] for phase in trace["phases"]}
    assert " ".join(spent) == "gateway plan create boot link queue files setup run"
    assert spent["create"] >= 0.3
    assert spent["run"] >= 0.2
    assert (trace["seconds"], trace["unfinished"]) == (pytest.approx(sum(spent.values())), None)
    steps = [span["name"] for span in trace["spans"] if span["name"].startswith("node: ")]
    assert steps == ["node: start", "node: files", "node: setup", "node: run"]
    shown = skybus("trace").out
    assert re.search(r"provisioner +create machine \(sim/\S+\) +=+\n", shown)
    assert re.search(r"\nsetup +[\d.]+ m?s +\d+%", shown)
    # Reads, of which there were many, are not stored.
    assert not any(b"GET /" in message.data for message in bus.stream("SKYBUS_TRACES"))


def test_requests_that_share_a_callers_trace_are_told_apart(bus):
    headers = {"traceparent": f"00-{'a1' * 16}-{'b2' * 8}-00"}  # Not sampled.
    ids = [
        bus.http.delete(f"/v1/clusters/{name}", headers=headers).json()["request_id"]
        for name in ("one", "other")
    ]
    for request_id in ids:
        trace = bus.client.diagnostics.trace(request_id)
        calls = [span.details["request"] for span in trace.spans if span.name.startswith("DELETE")]
        assert (trace.trace_id, calls) == ("a1" * 16, [request_id])
        assert ("TerminateCluster", "Refusal") in [(span.name, span.error) for span in trace.spans]


def test_dead_letters_are_listed_shown_replayed_and_discarded(bus, skybus):
    who = {"owner": "tester", "workspace": "default"}
    parent = f"00-{'c3' * 16}-{'d4' * 8}-01"
    orders = {
        "skybus.cmd.gateway.forget_secrets": who | {"envs": {"HF": "hunter2tuna"}},
        "skybus.cmd.optimizer.place_cluster": who,
    }

    async def publish(jetstream):
        for subject, body in orders.items():
            body = json.dumps(body).encode()
            await jetstream.publish(subject, body, headers={"traceparent": parent})

    bus.with_jetstream(publish)
    until(lambda: len(bus.client.diagnostics.dead_letters()) == 2)
    [letter] = skybus.json("dead-letters", "--service", "gateway")
    number = letter["id"]
    assert (letter["error"], letter["trace_id"]) == (
        "ValidationError: secrets_id (missing)",
        "c3" * 16,
    )
    assert '"HF": "***"' in skybus("dead-letters", "show", number).out
    assert 'skybus_dead_letters{service="optimizer"} 1.0' in bus.http.get("/metrics").text
    with Client(bus.url("gateway"), "wrong") as stranger, pytest.raises(AccessError):
        stranger.diagnostics.discard(number)
    assert "still cannot handle" in skybus("dead-letters", "replay", number, code=1).err

    lines = (bus.folder / "gateway.log").read_text().splitlines()
    logged = json.loads(next(line for line in lines if "forget_secrets failed" in line))
    assert (logged["service"], logged["trace_id"], logged["span_id"]) == (
        "gateway",
        "c3" * 16,
        "d4" * 8,
    )
    assert "hunter2tuna" not in str(lines)

    assert skybus("dead-letters", "discard", "--all", "-y").out.count("is discarded") == 2
    assert bus.http.get(f"/v1/dead-letters/{number}").status_code == 404
    until(lambda: sum(e["type"].endswith("discarded") for e in bus.events("dead_letter")) == 2)
