"""The dashboards and rules of deploy/, in a real Prometheus. Grafana itself is not run."""

import importlib.util
import json
import math
import os
import re
import subprocess
import time
from itertools import combinations
from urllib.parse import urlsplit

import pytest
import yaml

from skybus import SkybusError
from tests.long import prometheus
from tests.long.alert_cases import CASES, MINUTES
from tests.long.prometheus import DEPLOY
from tests.system.alert_receivers import SlackReceiver
from tests.system.gpus import NvidiaSmi
from tests.system.managing import SPOT
from tests.system.serving import Load
from tests.waiting import LIMIT_SECONDS, until

BOARDS = {path.stem: path.read_text() for path in DEPLOY.glob("grafana/dashboards/*.json")}
RULES_FILE = DEPLOY / "prometheus/rules.yml"
RULES = {
    rule["alert"].removeprefix("Skybus"): rule
    for group in yaml.safe_load(RULES_FILE.read_text())["groups"]
    for rule in group["rules"]
}
# These must give numbers too, but a healthy server may have nothing to count.
MAY_BE_ZERO = {
    "Messages waiting",
    "Consumer lag",
    "Outbox age",
    "Alerts not yet delivered",
    "Leaked machines",
    "Retries",
    "Requests under way",
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return prometheus.programs(tmp_path_factory.mktemp("apt"))


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # Older Grafanas cannot read that.
def test_the_json_is_what_its_source_builds_and_fits_grafanas_models():
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins
    from grafana_foundation_sdk.models.dashboard import Dashboard

    spec = importlib.util.spec_from_file_location("build", DEPLOY / "grafana/build.py")
    spec.loader.exec_module(build := importlib.util.module_from_spec(spec))
    built = {path.stem: build.build(path) for path in DEPLOY.glob("grafana/sources/*.yaml")}
    assert built == BOARDS, "run `make dashboards`"
    assert set(BOARDS) == {"control-plane", "fleet", "jobs", "serving", "cost"}
    register_default_plugins()
    for text in BOARDS.values():
        read = json.loads(JSONEncoder().encode(Dashboard.from_json(json.loads(text))))
        assert (
            read["panels"] == json.loads(text)["panels"]
        )  # The models drop what they do not know.
        cells = [
            {(at["x"] + x, at["y"] + y) for x in range(at["w"]) for y in range(at["h"])}
            for at in (panel["gridPos"] for panel in read["panels"])
        ]
        assert not any(one & other for one, other in combinations(cells, 2))
        assert max(x for x, _ in set().union(*cells)) == 23


def test_each_rule_fires_and_stays_quiet(programs, tmp_path):
    assert CASES.keys() == RULES.keys()
    tests = []
    for column, fires in enumerate((True, False)):
        given, checks = [], []
        for name, series in CASES.items():
            given += [{"series": key, "values": values[column]} for key, values in series.items()]
            told = re.findall(r"\$labels\.(\w+)", RULES[name]["annotations"]["summary"])
            labels = "".join(f',{label}!=""' for label in told if fires)
            firing = f'count(ALERTS{{alertname="Skybus{name}",alertstate="firing"{labels}}})'
            found = [{"labels": "{}", "value": 1}] if fires else []
            checks.append({"expr": firing, "eval_time": f"{MINUTES}m", "exp_samples": found})
        tests.append({"interval": "1m", "input_series": given, "promql_expr_test": checks})
    file = tmp_path / "cases.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": tests}))
    configs = [DEPLOY / "prometheus" / name for name in ("compose.yml", "standalone.yml")]
    for words in ["check", "config", *configs], ["test", "rules", file]:
        done = subprocess.run([programs / "promtool", *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def watched(programs, serve, jobs, bus, tmp_path):
    """All of the server, with GPUs and a place for alerts to go, under Prometheus's eye."""
    gpus = NvidiaSmi(tmp_path / "bin")
    gpus.show(90, 0)
    bus.home.environment_file.write_text(
        json.dumps({"PATH": f"{gpus.folder}:{os.environ['PATH']}"})
    )
    with SlackReceiver() as slack:
        bus.configure(
            sim={"enabled": True, "capacity": {"east-a": 0}},
            metrics={"sample_seconds": 0.5, "idle_gpu_seconds": 1},
            alerts={"destinations": {"chat": slack.destination()}},
            sweep_seconds=2,
        )
        bus.start("billing", "alerts")
        with prometheus.scraping(programs, tmp_path, lambda n: urlsplit(bus.url(n)).netloc) as real:
            until(lambda: len(real.query("max_over_time(up[1h]) == 1")) == 9)
            yield real
    bus.home.environment_file.unlink()
    bus.http.delete("/v1/budgets/team")
    bus.http.delete("/v1/services/chat?wait=60")
    bus.purge("SKYBUS_DEAD_LETTERS", None)
    if any(cluster.name == "gpus" for cluster in bus.client.status()):
        bus.client.down("gpus")


def work(bus, jobs, serve):
    """Returns the endpoint of a service. Much is left running, as a dashboard would find it."""
    budget = {"scope": "workspace", "target": "default", "dollars": 100, "gpus": 3}
    jobs.call("PUT", "/budgets/team", budget)
    bus.finish(bus.launch("gpus", "{resources: {infra: sim, accelerators: 'T4:2'}, run: echo a}"))
    for _ in range(2):  # The second has to wait.
        bus.submit("gpus", "while sleep 0.1; do echo step; done", gpus="T4:2")
    with pytest.raises(SkybusError, match="budget"):
        bus.launch("more", "resources: {infra: sim, accelerators: 'T4:2'}")

    spot = jobs.launch(SPOT + "run: echo ready; [ $SKYBUS_ATTEMPT = 2 ] || sleep 600")
    pipeline = jobs.launch(
        f"name: steps\n---\n{SPOT}run: echo first; sleep 600\n---\n{SPOT}run: echo"
    )
    jobs.apply("warm", f"{SPOT}pool: {{workers: 1}}")
    endpoint = serve.up("chat", service={"replicas": 2}, resources={"infra": "sim", "cpus": 2})
    jobs.await_output(spot, "ready")
    jobs.preempt(names=[jobs.job(spot)["cluster"]])
    assert jobs.finish(jobs.launch("run: exit 1", pool="warm"))["status"] == "FAILED"
    jobs.launch("run: sleep 600", pool="warm", num_jobs=4)
    assert jobs.finish(spot)["recoveries"] == 1
    jobs.await_output(pipeline, "first")
    serve.await_replicas("chat", {1: "READY", 2: "READY"})
    serve.scale("chat", 1)
    bus.with_jetstream(lambda js: js.publish("skybus.cmd.provisioner.stop_cluster", b"nonsense"))
    return endpoint


def has_data(real, began, board, panel, target):
    """Whether the query gives something to look at, asked as Grafana would ask it."""
    now = time.time()

    def value_of(variable):
        if variable[1].startswith("__"):
            return {"__rate_interval": "10s", "__range": f"{math.ceil(now - began)}s"}[variable[1]]
        [query] = (v["query"] for v in board["templating"]["list"] if v["name"] == variable[1])
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", query).groups()
        return "|".join(real.get(f"label/{label}/values", **{"match[]": metric})) or "no choices"

    query = re.sub(r"\$(\w+)", value_of, target["expr"])
    if target["instant"]:
        found = [each | {"values": [each["value"]]} for each in real.query(query)]
    else:
        found = real.get("query_range", query=query, start=began, end=now, step=1)["result"]
    named = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
    assert all(named <= each["metric"].keys() for each in found), panel["title"]
    numbers = [float(value) for each in found for _, value in each["values"]]
    return any(math.isfinite(n) and (n > 0 or panel["title"] in MAY_BE_ZERO) for n in numbers)


def test_every_panel_and_rule_has_data_from_a_real_workload(watched, bus, jobs, serve):
    began = time.time()
    left = [
        (board, panel, target)
        for board in map(json.loads, BOARDS.values())
        for panel in board["panels"]
        for target in panel.get("targets", ())
    ]
    assert len(left) > 70
    with Load(work(bus, jobs, serve), callers=1, sleep=0.1):
        until(lambda: watched.query('ALERTS{alertname="SkybusDeadLetters",alertstate="firing"}'))
        deadline = time.monotonic() + LIMIT_SECONDS
        while left := [each for each in left if not has_data(watched, began, *each)]:
            assert time.monotonic() < deadline, [target["expr"] for *_, target in left]
            seen = time.time()
            until(lambda seen=seen: watched.query(f"min(timestamp(up)) > {seen}"))

    # A pipeline's second step is pending, and lacks nothing.
    assert watched.query('skybus_jobs{kind="managed", status="PENDING"} == 1')
    assert watched.query('skybus_job_longest_wait_seconds{kind="managed"} == 0')

    for name, rule in RULES.items():
        cases = CASES[name]
        metrics = set(re.findall(r"\bskybus_\w+|\bup\b", rule["expr"]))
        assert metrics == {series.partition("{")[0] for series in cases}
        for series in cases:  # What the rule was tested on has the labels of the real thing.
            assert watched.get("series", **{"match[]": re.sub(r'="[^"]*"', '!=""', series)}), series
    states = [rule for group in watched.get("rules")["groups"] for rule in group["rules"]]
    assert [rule["health"] for rule in states] == ["ok"] * len(RULES)
