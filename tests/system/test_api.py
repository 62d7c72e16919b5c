"""The REST API, as curl meets it."""

import hashlib
import json
import re

import httpx
import pytest

from skybus_shared import manifest
from tests.system.deployment import TOKEN
from tests.system.problems import assert_problem
from tests.waiting import until

FORM = {"Content-Type": "application/x-www-form-urlencoded"}  # What curl --data-binary sends.


def test_the_task_file_itself_can_be_posted(bus):
    text = "envs: {WHO: nobody}\r\nrun: echo hello $WHO\r\n".encode("utf-16")
    response = bus.http.post(
        "/v1/clusters?cluster=curl&env=WHO=a=b&wait=60", content=text, headers=FORM
    )
    request = response.json()
    assert (response.status_code, request["status"]) == (200, "SUCCEEDED")
    assert (request["cluster"]["status"], request["jobs"][0]["id"]) == ("UP", 1)
    assert bus.http.get(response.headers["location"]).json()["id"] == request["id"]
    assert bus.http.get("/v1/clusters/curl/jobs/1/logs?follow=true").text == "hello a=b\n"
    assert bus.http.delete("/v1/clusters/curl?wait=60").json()["cluster"]["status"] == "TERMINATED"


def test_an_option_in_the_query_that_the_route_does_not_take_is_refused(bus):
    job = bus.launch("strict", "run: sleep 1000")
    for path, body, option in [
        ("/v1/clusters/strict/cancel?ids=7", None, "ids"),
        ("/v1/clusters?cluster=strict", {"command": "true"}, "cluster"),
        ("/v1/clusters/strict/jobs?wait=9&gpus=H100:1", {"command": "true"}, "gpus"),
    ]:
        problem = assert_problem(bus.http.post(path, json=body), 400, "invalid")
        assert repr(option) in problem["detail"]
    problem = assert_problem(
        bus.http.get("/v1/clusters/strict/jobs/1/logs?folow=1"), 400, "invalid"
    )
    assert "follow" in problem["hint"]
    assert [cluster.name for cluster in bus.client.status()] == ["strict"]
    assert [each.uid for each in bus.client.queue("strict", skip_finished=True)] == [job.uid]


def test_a_repeat_with_the_same_idempotency_key_does_nothing_new(bus):
    def launch(text):
        return bus.http.post("/v1/clusters?wait=60", content=text, headers={"Idempotency-Key": "k"})

    first, second = launch("run: echo once").json(), launch("run: echo once").json()
    assert first["id"] == second["id"]
    assert [len(bus.client.queue(cluster.name)) for cluster in bus.client.status()] == [1]
    assert_problem(launch("run: echo another"), 409, "conflict")


def test_a_request_is_forgotten_only_long_after_it_has_ended(bus):
    old, recent, unfinished = (bus.client.jobs.cancel(all_jobs=True).id for _ in range(3))
    aging = "UPDATE gateway.requests SET finished_at = now() - $2::int * interval '1 day'"
    for request, days in (old, 11), (recent, 9), (unfinished, None):
        bus.sql(f"{aging}, created_at = '2001-01-01' WHERE id = $1", request, days)
    bus.configure(requests={"keep_days": 10})
    bus.kill("gateway")
    bus.start("gateway")
    until(lambda: bus.http.get(f"/v1/requests/{old}").status_code == 404)
    assert [each.id for each in bus.client.requests(limit=2)] == [unfinished, recent]
    bus.sql(f"{aging} WHERE id = $1", unfinished, 0)


def test_every_route_needs_the_token(bus):
    paths = bus.http.get("/openapi.json").json()["paths"]
    calls = [(method, re.sub(r"\{\w+\}", "a1", path)) for path in paths for method in paths[path]]
    assert len(calls) > 15
    for token in "", "Bearer wrong", f"Basic {TOKEN}":
        for method, path in calls:
            response = bus.http.request(method, path, json={}, headers={"Authorization": token})
            assert_problem(response, 401, "unauthorized")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade |= {"Sec-WebSocket-Key": "A" * 22 + "==", "Authorization": ""}
    assert_problem(
        bus.http.get("/v1/clusters/a/tunnel?port=1", headers=upgrade), 401, "unauthorized"
    )
    assert_problem(bus.http.get("/v1/clusters?workspace=unknown"), 403, "forbidden")


def test_a_bad_task_gets_its_line_and_a_suggestion(bus):
    response = bus.http.post("/v1/clusters", content="run: ls\nresource: {cpus: 1}\n")
    [error] = assert_problem(response, 422, "invalid-task")["errors"]
    assert (error["line"], error["suggestion"]) == (2, "Did you mean 'resources'?")


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "code", "cause"),
    [
        ("GET", "/v1/clusters/none", {}, 404, "not-found", "none"),
        ("GET", "/v1/clusters/a%00b", {}, 400, "invalid", "a cluster's name"),
        ("GET", "/v1/clusters/a/jobs/99999999999", {}, 400, "invalid", "job_id"),
        ("GET", "/v1/clusters?limit=0", {}, 400, "invalid", "limit"),
        ("GET", "/v1/requests/%25", {}, 404, "not-found", "request"),
        ("GET", "/v1/nothing", {}, 404, "not-found", "Not Found"),
        ("PUT", "/v1/clusters", {}, 405, "invalid", "Not Allowed"),
        ("POST", "/v1/clusters/none/stop", {}, 404, "not-found", "none"),
        ("POST", "/v1/clusters/none/jobs", {"content": "run: ls"}, 404, "not-found", "none"),
        ("POST", "/v1/clusters?cluster=a;b", {"content": "run: ls"}, 400, "invalid", "cluster"),
        ("POST", "/v1/clusters?gpsu=1", {"content": "run: ls"}, 400, "invalid", "gpsu"),
        ("POST", "/v1/clusters?secret=A=b", {"content": "run: ls"}, 400, "invalid", "URL"),
        ("POST", "/v1/clusters", {"content": "workdir: ."}, 400, "invalid", "uploaded"),
        ("POST", "/v1/clusters", {"content": ""}, 422, "invalid-task", "empty"),
        ("POST", "/v1/clusters", {"content": "#" * 2**21}, 422, "invalid-task", "1 MiB"),
        ("POST", "/v1/clusters", {"content": "#" * 2**23}, 413, "too-large", "MiB"),
        ("POST", "/v1/clusters", {"json": {"task": "#" * 2**23}}, 413, "too-large", "MiB"),
        ("POST", "/v1/clusters", {"json": {}}, 400, "invalid", "exactly one"),
        ("POST", "/v1/clusters", {"json": {"command": "a\0"}}, 422, "invalid-task", "NUL"),
        ("POST", "/v1/uploads", {"content": "nonsense"}, 400, "invalid", "sha256"),
        ("POST", "/v1/uploads", {"content": "0" * 64 + " 1\nx"}, 400, "invalid", "another hash"),
        ("POST", "/v1/uploads", {"content": "0" * 64 + " 9\nx"}, 400, "invalid", "short"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_calls_get_a_problem_that_names_the_cause(
    bus, method, path, options, status, code, cause
):
    assert (
        cause in assert_problem(bus.http.request(method, path, **options), status, code)["detail"]
    )


def test_a_manifest_that_leaves_its_folder_or_lacks_files_is_refused(bus):
    for entry, cause in [
        (manifest.Entry("../escape", "folder"), "not inside"),
        (manifest.Entry("link", "link", target="/etc"), "may lead out"),
        (manifest.Entry("absent", "file", "1" * 64, 1), "not uploaded"),
    ]:
        content = manifest.encode([entry])
        digest = hashlib.sha256(content).hexdigest()
        bus.http.post("/v1/uploads", content=f"{digest} {len(content)}\n".encode() + content)
        response = bus.http.post(
            "/v1/clusters", json={"task": "workdir: w", "uploads": {"w": digest}}
        )
        assert cause in assert_problem(response, 400, "invalid")["detail"]


def test_a_task_file_of_nearly_a_mebibyte_runs(bus):
    lines = "".join(f"  # comment number {number}\n" for number in range(40_000))
    assert bus.finish(bus.launch("long", f"run: |\n{lines}  echo end\n"))[1] == b"end\n"


def test_listings_are_paged(bus):
    for name in "a", "b", "c":
        bus.launch(name)
        bus.submit("a", "true")
    for path, key, expected in [
        ("/v1/clusters", "name", ["a", "b", "c"]),
        ("/v1/clusters/a/jobs", "id", [3, 2, 1]),
    ]:
        first = bus.http.get(path, params={"limit": 2}).json()
        second = bus.http.get(path, params={"limit": 2, "after": first["next"]}).json()
        assert [item[key] for item in first["items"] + second["items"]] == expected
        assert second["next"] is None


def test_openapi_describes_files_and_problems_and_has_no_loose_reference(bus):
    document = bus.http.get("/openapi.json").json()
    launch = document["paths"]["/v1/clusters"]["post"]
    assert launch["requestBody"]["content"].keys() == {"application/json", "application/yaml"}
    assert launch["responses"].keys() == {"200", "202", "default"}
    assert launch["responses"]["default"]["content"].keys() == {"application/problem+json"}
    named = set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(document)))
    assert named <= document["components"]["schemas"].keys()


def test_a_read_says_which_service_is_away_and_each_process_has_metrics(bus):
    bus.launch("counted")
    metrics = httpx.get(f"{bus.url('optimizer')}/metrics", trust_env=False).text
    assert (
        'skybus_messages_total{result="handled",service="optimizer",type="PlaceCluster"}' in metrics
    )
    assert 'operation="launch"' in bus.http.get("/metrics").text
    bus.kill("job-controller")
    problem = assert_problem(bus.http.get("/v1/clusters/counted/jobs"), 503, "unavailable")
    assert "job-controller" in problem["detail"]
