"""What a shared server keeps from tasks, and each workspace's own providers."""

import pytest

from skybus import SkybusError, Task
from tests.system.managing import SPOT, Managing
from tests.waiting import until

HOST_PID = "config: {kubernetes: {pod_config: {spec: {hostPID: true}}}}\nrun: 'true'"
SETTING = "config.kubernetes.pod_config.spec.hostPID"
ON_SIM = Task.from_yaml("resources: {infra: sim, cpus: 2}")


def test_every_route_that_takes_a_task_refuses_what_no_admin_has_allowed(bus):
    paths = bus.http.get("/openapi.json").json()["paths"]
    bodies = {path: each.get("post", {}).get("requestBody", {}) for path, each in paths.items()}
    routes = [
        path for path, body in bodies.items() if "application/yaml" in body.get("content", ())
    ]
    assert {"/v1/clusters", "/v1/jobs", "/v1/pools", "/v1/services", "/v1/plan"} <= set(routes)
    routes.remove("/v1/config")  # It only explains, which is how to find a refusal's layer.
    ann = bus.user("ann")
    for route in routes:
        answer = ann.http.post(route.replace("{", "").replace("}", ""), json={"task": HOST_PID})
        assert (answer.status_code, SETTING in answer.text) == (403, True), route
    flagged = {"command": "true", "overrides": {"config": [f"{SETTING[7:]}=true"]}}
    assert SETTING in ann.http.post("/v1/plan", json=flagged).json()["detail"]

    admins = {"kubernetes": {"pod_config": {"spec": {"hostPID": True}}}}
    bus.configure(task_config={"fixed": admins})
    assert ann.http.post("/v1/plan", json={"command": "true"}).status_code == 200

    bus.configure(workspaces={"other": {"isolation": {"allow": [SETTING]}}})
    for workspace, status in ("other", 200), ("default", 403):
        answer = bus.http.post("/v1/plan", json={"task": HOST_PID}, params={"workspace": workspace})
        assert answer.status_code == status


def test_a_workspace_plans_launches_and_recovers_only_in_its_own_places(bus):
    def configure(*providers):
        other = {"providers": list(providers), "sim": {"enabled": True, "quota": {"west": 0}}}
        bus.configure(workspaces={"other": other})

    configure("sim/west", "sim/europe")
    ann = bus.user("ann", workspaces=["other"])
    ann.http.params = {"workspace": "other"}
    assert [each.name for each in ann.client.check() if each.enabled] == ["sim"]
    assert [each.name for each in bus.client.check() if each.enabled] == ["local"]
    assert bus.client.gpus("H100", infra="aws")
    assert not ann.client.gpus("H100", infra="aws")
    offered = ann.client.gpus("H100", infra="sim", all_regions=True)
    assert {row.region for row in offered} == {"west", "europe"}
    assert ann.client.plan(ON_SIM).tasks[0].choice.region == "west"
    for infra, cause in ("local", "workspace other may not use it"), ("sim/east", "only sim/west"):
        with pytest.raises(SkybusError, match=cause):
            ann.client.launch(Task.from_yaml(f"resources: {{infra: {infra}}}"), "refused")

    ann.client.launch(ON_SIM, "a")  # The workspace's own quota is none in the west.
    assert [each.machine.region for each in ann.client.history("a").tries] == ["west", "europe"]
    text = f"{SPOT}run: echo ready; [ $SKYBUS_ATTEMPT = 2 ] || sleep 600"
    query = {"workspace": "other", "wait": 60}
    [job] = ann.http.post("/v1/jobs", json={"task": text}, params=query).json()["managed_jobs"]
    path = f"/v1/jobs/{job['id']}"
    until(lambda: ann.http.get(path).json()["status"] == "RUNNING")

    configure("sim/east/east-c")
    Managing(bus).preempt()
    until(lambda: ann.http.get(path).json()["status"] == "SUCCEEDED")
    attempts = ann.http.get(f"{path}/tasks/0").json()["attempts"]
    assert [each["machine"]["zone"] for each in attempts] == ["europe-a", "east-c"]
    ann.client.stop("a")
    with pytest.raises(SkybusError, match=r"not in workspaces\.other\.providers"):
        ann.client.start("a")
    ann.client.down("a")
    until(lambda: not bus.machines())


def test_a_server_that_becomes_shared_runs_nothing_more_on_its_host(bus):
    bus.launch("a")
    bus.kill("provisioner")
    # Under its old name, it takes its leases back at once.
    bus.spawn("careful", ["provisioner"], SKYBUS_UNSAFE_HOST_JOBS="", SKYBUS_INSTANCE="provisioner")
    bus.start("careful")
    with pytest.raises(SkybusError, match=r"local, sim: .*SKYBUS_UNSAFE_HOST_JOBS"):
        bus.launch("b")
    until(lambda: "host of this shared server" in (bus.client.cluster("a").reason or ""))
    assert bus.client.cluster("a").status == "UNREACHABLE"
    bus.client.down("a")
    assert not bus.node_homes()
