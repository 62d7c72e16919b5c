"""Events as outsiders get them: over HTTP, from the command, and in the AsyncAPI document."""

import json
import signal
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime

import httpx
import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from jsonschema import Draft7Validator

from skybus import Client, EventsMissedError, InvalidRequestError, Task
from skybus_gateway.routes.events import MAX_READERS
from tests.client.shell import read_until
from tests.system.deployment import TOKEN
from tests.system.managing import SPOT
from tests.waiting import until

PRIVATE = "envs: {PLAIN: an-env-value}\nsecrets: {HIDDEN: a-secret-value}\n"


def frames(lines):
    frame = {}
    for line in lines:
        if line:
            field, _, value = line.partition(": ")
            frame[field] = value
        else:
            yield frame
            frame = {}


def position(bus):
    with bus.http.stream("GET", "/v1/events") as response:
        return next(frames(response.iter_lines()))["id"]


def test_a_workloads_every_change_is_an_event_as_the_document_describes(bus, jobs, serve, tmp_path):
    start, began = position(bus), datetime.now(UTC).isoformat()
    serve.up("chat", envs={"PLAIN": "an-env-value"}, secrets={"HIDDEN": "a-secret-value"})
    jobs.apply("warm", PRIVATE + "pool: {workers: 1}")
    spot = jobs.launch(PRIVATE + SPOT + "run: echo $HIDDEN up; sleep 1000")
    bus.finish(bus.launch("dev", PRIVATE + "run: echo $PLAIN $HIDDEN; exit 3"))
    queued = bus.submit("dev", "sleep 1000")
    jobs.await_output(spot, "up")
    jobs.preempt()
    until(lambda: jobs.job(spot)["recoveries"])
    jobs.cancel(spot)
    jobs.finish(spot)
    jobs.call("POST", f"/jobs/{spot}/retry", wait=60)
    jobs.cancel(spot)
    ended = jobs.finish(spot)
    serve.await_replicas("chat", {1: "READY"})
    serve.call("DELETE", "/services/chat", wait=60)
    jobs.call("DELETE", "/pools/warm", wait=60)
    bus.client.down("dev")

    def by_entity():
        found = defaultdict(list)
        for event in bus.client.events.stream(after=start):
            found[event.type.split(".")[1], event.subject].append(event)
        return {key: sorted(its, key=lambda e: e.entityversion) for key, its in found.items()}

    def all_have_ended():
        ends = ("TERMINATED", "FAILED", "CANCELLED", "FAILED_DRIVER")
        entities = by_entity()
        last = (its[-1].data.get("status", ends[0]) for its in entities.values())
        return all(status in ends for status in last) and entities

    entities = until(all_have_ended)
    nouns = {"cluster", "job", "managed_job", "task", "pool", "service"}
    assert {noun for noun, _ in entities} == nouns | {"usage", "capacity"}
    for (noun, _), its in entities.items():
        if noun in nouns:  # No version was saved without its event.
            first = 2 if noun == "task" else 1
            assert [each.entityversion for each in its] == list(range(first, first + len(its)))
    assert entities["managed_job", ended["uid"]][-1].data == ended
    its_own = bus.client.events.stream(["managed_job", "task"], name=str(spot), after=start)
    assert {event.type.split(".")[1] for event in its_own} == {"managed_job", "task"}
    assert entities["job", queued.uid][-1].type == "skybus.job.cancelled"

    skybus = bus.shell(tmp_path)
    document = json.loads(skybus("events", "asyncapi").out)
    assert document == httpx.get(f"{bus.url('gateway')}/asyncapi.json", trust_env=False).json()
    printed = skybus("events", "--since", began, "-o", "json").out
    assert "an-env-value" not in printed
    assert "a-secret-value" not in printed
    lines = printed.splitlines()
    assert {json.loads(line)["id"] for line in lines} >= {
        e.id for v in entities.values() for e in v
    }
    for line in lines:
        event = JSONFormat().read(CloudEvent, line)
        noun = event.get_type().split(".")[1]
        assert event.get_dataschema() == f"urn:skybus:schema:{noun}:1"
        payload = document["components"]["messages"][noun]["payload"]
        Draft7Validator(payload | {"components": document["components"]}).validate(json.loads(line))
    table = skybus("events", "--since", began, "-n", "dev", "-t", "job.failed*,cluster.created").out
    assert [line.split()[2:4] for line in table.splitlines()] == [
        ["cluster.created", "dev"],
        ["job.failed", "dev/1"],
    ]


def test_a_follower_sees_only_what_it_may_and_misses_nothing_across_restarts(bus, tmp_path):
    start = position(bus)
    words = "events", "-f", "--since", datetime.now(UTC).isoformat(), "-t", "job.succeeded"
    with bus.shell(tmp_path).start(*words, "-o", "json") as follower:
        with Client(bus.url("gateway"), TOKEN, workspace="other") as other:
            other.launch(Task.from_command("true"), "theirs")
            assert b"".join(other.logs("theirs", 1)) == b""
            other.down("theirs")
        bus.launch("ours", "run: 'true'")
        seen = read_until(follower.stdout, b"\n")
        bus.finish(bus.submit("ours", "true"))
        bus.kill("gateway")
        bus.backends.nats.kill()
        bus.backends.nats.start()
        bus.start("gateway")
        last = bus.submit("ours", "true")
        seen += read_until(follower.stdout, last.uid.encode())
        follower.send_signal(signal.SIGINT)
        seen += follower.stdout.read()
        assert b"Warning" not in follower.stderr.read()
    jobs = [json.loads(line)["data"] for line in seen.splitlines()]
    assert [(job["cluster"], job["id"]) for job in jobs] == [("ours", 1), ("ours", 2), ("ours", 3)]

    reader = bus.user("vic", role="viewer", workspaces=["default", "other"])

    def created(**options):
        found = reader.client.events.stream("cluster.created", after=start, **options)
        return [event.data["name"] for event in found]

    assert created(all_workspaces=True) == ["theirs", "ours"]
    assert created() == created(owner="tester") == ["ours"]
    assert created(owner="nobody") == []
    bus.client.workspaces.remove_member("other", "vic")
    assert created(all_workspaces=True) == ["ours"]

    wiped = bus.client.events.stream("job.succeeded", name="ours", after="1-1")
    with pytest.raises(EventsMissedError, match="wiped"):
        next(iter(wiped))
    assert [event.data["uid"] for event in wiped][-1] == last.uid

    # As a browser resumes: the same address, and the header.
    address = f"/v1/events?follow=false&type=job.succeeded&after={start}"
    first, *rest = (f for f in frames(bus.http.get(address).iter_lines()) if "data" in f)
    resumed = bus.http.get(address, headers={"Last-Event-ID": first["id"]})
    assert resumed.headers["content-type"].startswith("text/event-stream")
    again = [frame for frame in frames(resumed.iter_lines()) if "data" in frame]
    assert (again[:2], again[2]["event"]) == (rest[:2], "end")


def test_bad_options_and_too_many_readers_are_refused_at_once(bus):
    for options, complaint in [
        ({"types": "job.faild"}, "Did you mean job.failed?"),
        ({"since": "yesterday"}, "an age such as 10m"),
        ({"since": "9" * 30 + "w"}, "an age such as 10m"),
        ({"after": "12"}, "after"),
    ]:
        with pytest.raises(InvalidRequestError, match=complaint):
            list(bus.client.events.stream(**options))
    limits = httpx.Limits(max_connections=None)
    with ExitStack() as stack:
        http = stack.enter_context(
            httpx.Client(headers=bus.http.headers, limits=limits, timeout=60, trust_env=False)
        )
        url = f"{bus.url('gateway')}/v1/events"
        readers = [stack.enter_context(http.stream("GET", url)) for _ in range(MAX_READERS)]
        assert {reader.status_code for reader in readers} == {200}
        refused = http.get(url)
        assert (refused.status_code, str(MAX_READERS) in refused.json()["detail"]) == (503, True)
        readers[0].close()
        until(lambda: http.get(f"{url}?follow=false&since=now").status_code == 200)
