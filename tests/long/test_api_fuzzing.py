"""Schemathesis calls every operation of the OpenAPI document, with valid and invalid input.

Reads meet running work. Writes meet the same work once it has ended, on a server that has no
provider and so can run nothing that was generated. SKYBUS_TEST_SEEDS=2,3 runs other seeds, and
SKYBUS_TEST_EXAMPLES=100 goes deeper.
"""

import os
import select
import socket
from contextlib import suppress

import hypothesis
import pytest
import requests
import schemathesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.system.deployment import ALL_BUT_PROVISIONER, TOKEN, Deployment
from tests.system.managing import SPOT, Managing
from tests.system.serving import Serving
from tests.waiting import until

SEEDS = [int(seed) for seed in os.environ.get("SKYBUS_TEST_SEEDS", "1").split(",")]
EXAMPLES = int(os.environ.get("SKYBUS_TEST_EXAMPLES", "4"))  # Of each operation, in each mode.
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.ignored_auth,
]
TASKS = {
    "pools": "pool: {workers: 1}",
    "services": "service: {readiness_probe: /}\nrun: 'true'",
    "": "run: 'true'",
}
OTHER_SERVICES = *ALL_BUT_PROVISIONER, "billing", "alerts"
pytestmark = pytest.mark.timeout(300 * len(SEEDS) * max(1, EXAMPLES // 4))


@pytest.fixture(scope="module")
def server(server_folder):
    """Whatever it would fetch from another host, it asks of a proxy that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as trap:
        proxy = f"http://127.0.0.1:{trap.getsockname()[1]}"
        environ = {f"{scheme}_proxy": proxy for scheme in ("http", "https", "all")}
        environ["no_proxy"] = "127.0.0.1,localhost"
        environ |= {name.upper(): value for name, value in environ.items()}
        with Deployment(server_folder("fuzzing"), **environ) as server:
            server.spawn("gateway", OTHER_SERVICES)
            server.start("gateway", "provisioner")
            yield server
            assert not server.stream("SKYBUS_DEAD_LETTERS")
        assert not select.select([trap], [], [], 0)[0], "the server tried to reach another host"
    for name in "gateway", "provisioner":
        assert "Traceback" not in (server.folder / f"{name}.log").read_text()


@pytest.fixture(autouse=True)
def _same_calls_each_time(monkeypatch):
    """Hypothesis mixes in the literals of whichever of our modules earlier tests have loaded."""
    monkeypatch.setattr(providers, "_get_local_constants", Constants)


def configure(server, **sections):
    server.configure(
        prices={"refresh_hours": 0, "url": f"{server.url('gateway')}/no-price-lists"},
        limits={"call_burst": 10**9, "failure_burst": 10**9},
        **sections,
    )


def start_work(server, serve):
    """Returns what to put in each path so that it names something."""
    jobs = Managing(server)
    jobs.apply("pool", f"{SPOT}setup: echo set\npool: {{workers: 1}}")
    job = jobs.launch("run: echo out | tee result\nartifacts: [result]", pool="pool")
    serve.up("service")
    server.finish(server.launch("cluster", "run: echo out"))
    until(lambda: jobs.job(job)["ended_at"])
    server.user("ann")
    server.client.budgets.set("budget", workspace="default", dollars=1000)
    return {
        "clusters": {"name": "cluster", "job_id": 1},
        "jobs": {"job_id": job, "task": 0},
        "pools": {"name": "pool"},
        "services": {"name": "service", "replica": 1},
        "requests": {"request_id": server.client.requests(unfinished=False)[0].id},
        "budgets": {"name": "budget"},
        "users": {"name": "ann"},
        "workspaces": {"name": "other", "user": "ann"},
    }


def steer(case, names, is_aimed):
    """Most generated names and tasks are nonsense, and would keep a call from getting far."""
    case.query = query = {**(case.query or {})}
    if is_aimed:
        query.pop("workspace", None)
        known = names.get(case.path.split("/")[2], {})
        case.path_parameters = {k: known.get(k, v) for k, v in (case.path_parameters or {}).items()}
        takes_task = any(body.media_type == "application/yaml" for body in case.operation.body)
        if takes_task and isinstance(case.body, dict):
            kind = next(kind for kind in TASKS if kind in case.path)
            rest = {k: v for k, v in case.body.items() if k not in ("task_base64", "command")}
            case.body = rest | {"task": TASKS[kind]}
    options = {parameter.name for parameter in case.operation.query}
    if "follow" in options:
        query["follow"] = False
    with suppress(TypeError, ValueError):  # A wait that is not valid stays.
        if "wait" in options and 0 < float(query.get("wait", 1)) <= 60:
            query["wait"] = 0 if case.method == "GET" else 0.2
    return case


def modes_for(operation):
    """Where any text will do, the search for an invalid call is long and finds none."""
    described = operation.definition.raw
    schemas = [parameter["schema"] for parameter in described.get("parameters", [])]
    options = [option for each in schemas for option in each.get("anyOf", [each])]
    bodies = described.get("requestBody", {}).get("content", {})
    is_strict = "application/json" in bodies or any(
        option.get("type") in ("integer", "number", "boolean") or {"pattern", "enum"} & {*option}
        for option in options
    )
    return list(GenerationMode) if is_strict else [GenerationMode.POSITIVE]


def fuzz(server, names, is_chosen):
    """Returns the statuses that each operation answered with, and what went wrong."""
    schema = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    schema.config.update(base_url=server.url("gateway"))
    schema.config.generation.update(with_security_parameters=False)  # `ignored_auth` tries those.
    seen, failures = {}, []
    with requests.Session() as session:
        session.trust_env = False

        def check(case, is_aimed):
            response = steer(case, names, is_aimed).call_and_validate(
                session=session,
                headers={"Authorization": f"Bearer {TOKEN}"},
                checks=CHECKS,
                timeout=60,
            )
            assert response.status_code not in (401, 429), response.text
            seen.setdefault(case.operation.label, set()).add(response.status_code)

        for operation in (result.ok() for result in schema.get_all_operations()):
            for mode in modes_for(operation) if is_chosen(operation.method) else ():
                cases = operation.as_strategy(generation_mode=mode)
                aims = st.sampled_from([True, True, True, False])
                for seed in SEEDS:
                    failures += explore(check, seed, cases, aims)
    return seen, failures


def explore(check, seed, cases, aims):
    """Returns what went wrong, so that one run tells of every operation."""
    failures = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, aims)
    def run(case, is_aimed):
        try:
            check(case, is_aimed)
        except BaseExceptionGroup as group:
            notes = getattr(group, "__notes__", [])
            failures.append("\n".join([case.operation.label, group.message, *notes]))

    with suppress(hypothesis.errors.Unsatisfiable):  # An operation with no call is caught later.
        run()
    return failures[:1]


def test_no_call_breaks_the_server_or_the_document(server):
    configure(server, sim={"enabled": True})
    with Serving(server) as serve:
        names = start_work(server, serve)
        reads, failed_reads = fuzz(server, names, lambda method: method.upper() == "GET")
    server.http.delete("/v1/pools/pool?wait=60").raise_for_status()
    server.client.down("cluster")
    until(lambda: not server.client.status() and not server.node_homes())

    configure(server)
    server.kill("provisioner")
    server.spawn("provisioner", SKYBUS_UNSAFE_HOST_JOBS="false")
    server.start("provisioner")
    assert not [p for p in server.http.get("/v1/providers").json()["items"] if p["enabled"]]
    writes, failed_writes = fuzz(server, names, lambda method: method.upper() != "GET")
    assert not failed_reads + failed_writes, "\n\n".join(failed_reads + failed_writes)
    assert not server.node_homes()

    seen = reads | writes
    paths = server.http.get("/openapi.json").json()["paths"]
    assert seen.keys() == {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    # Were most calls turned away at the door, the checks of their answers would mean little.
    answered = [label for label, statuses in seen.items() if min(statuses) < 300]
    assert len(answered) > len(seen) / 2, sorted(seen.keys() - answered)
