"""Services, from their first replica to their last."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx

from tests.system.serving import SERVE, SPOT, Load, task
from tests.waiting import LIMIT_SECONDS, until

get = partial(httpx.get, trust_env=False, timeout=LIMIT_SECONDS)


def test_no_request_fails_in_an_update_a_rollback_a_scale_down_or_a_preemption(
    serve, bus, tmp_path
):
    keys = {"resources": SPOT, "service": {"replicas": 2}}
    url = serve.up("web", **keys)
    serve.await_replicas("web", {1: "READY", 2: "READY"})
    assert len({replica["machine"]["zone"] for replica in serve.live("web")}) == 2
    with Load(url) as load, ThreadPoolExecutor() as threads:
        until(lambda: {answer["replica"] for answer in load.await_more()} == {"1", "2"})
        slow = threads.submit(get, f"{url}/?until={tmp_path}/go")
        load.await_more()
        serve.update("web", word="two", **keys)
        load.await_word("two")
        until(lambda: "finishing its requests" in str(serve.live("web")))
        (tmp_path / "go").touch()
        assert slow.result().json()["word"] == "one"
        serve.await_replicas("web", {3: "READY", 4: "READY"})
        serve.scale("web", 1)
        serve.await_replicas("web", {3: "READY"})
        bus.simulate(lambda sim: sim.preempt(None, 60))
        serve.await_replicas("web", {5: "READY"})
        assert serve.change("web", "rollback", mode="blue_green")["revision"] == 1
        load.await_word("one")
        serve.await_replicas("web", {6: "READY", 7: "READY"})
    assert serve.get("web")["update"]["status"] == "SUCCEEDED"
    assert {"skybus.service.created", "skybus.service.ready"} <= {
        e["type"] for e in bus.events("service")
    }
    metrics = get(f"{bus.url('load-balancer')}/metrics").text
    assert 'skybus_serve_requests_total{code="200",service="web",workspace="default"}' in metrics
    assert 'code="5' not in metrics


def test_a_request_wakes_a_service_which_then_sleeps_again(serve, bus):
    policy = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 100}
    policy |= {"window_seconds": 1, "downscale_delay_seconds": 0}
    url = serve.up("sleepy", service={"replica_policy": policy})
    assert serve.get("sleepy")["status"] == "NO_REPLICA"
    data = os.urandom(300_000)
    assert httpx.post(f"{url}/echo", content=data, trust_env=False, timeout=60).content == data
    serve.await_replicas("sleepy", {})
    assert not bus.client.status()
    assert "from 0 to 1, as a request has come" in serve.journal("sleepy")


def test_a_services_first_replica_is_one_trace(serve, traces):
    request = serve.call("POST", "/services", {"task": task(), "service": "seen"}, wait=60)
    steps = {"CreateService", "KeepCluster", "PlaceCluster", "SubmitJob", "AssignAttempt"}
    until(lambda: steps <= {s.name for s in traces.spans if s.trace == request["trace_id"]})


def test_a_dead_replica_is_replaced_and_a_broken_update_stops(serve, port):
    fixed = {
        "service": {"ports": port},
        "envs": {"PORT": port},
        "run": SERVE.replace('"SKYBUS_SERVE_PORT"', "0"),
    }
    url = serve.up("fixed", **fixed)
    os.kill(get(url).json()["pid"], signal.SIGKILL)
    until(lambda: "killed by SIGKILL" in str(serve.get("fixed")["replicas"][0]["reason"]))
    assert get(url).json()["replica"] == "2"
    with Load(url, callers=1):
        serve.update("fixed", word="two", **fixed)
        update = until(lambda: (u := serve.get("fixed")["update"])["status"] == "STOPPED" and u)
    assert f"port {port} is taken on its host" in update["reason"]
    assert "Address already in use" in serve.log("fixed", 3)
    assert serve.get("fixed")["revision"] == 1
    assert get(url).json()["replica"] == "2"


def test_what_cannot_be_served_is_refused_with_its_cause(serve, bus):
    bus.configure(sim={"enabled": True}, isolation={"allow": ["service.load_balancer.port"]})

    def refusal(**keys):
        return serve.refusal("/services", task=task(**keys), service="taken")

    assert "needs `run`" in refusal(run=None)
    assert "names no port" in refusal(run="serve")
    assert "several ports" in refusal(run="serve", resources={"ports": [80, 81]})
    assert "neither secrets nor envs" in refusal(service={"bearer_token": "$KEY"})
    assert "need each other" in refusal(service={"tls": {"keyfile": "k", "certfile": "c"}})
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        section = {"replicas": 0, "load_balancer": {"port": stranger.getsockname()[1]}}
        assert serve.up("taken", service=section) is None
        assert "it is taken" in serve.get("taken")["reason"]
    url = until(lambda: serve.get("taken")["endpoint"])
    assert get(url).status_code == 503
    assert "already" in refusal()
    moved = task(service={"load_balancer": {"port": 1}})
    assert "where its clients look" in serve.refusal("/services/taken/update", task=moved)
    growth = {"min_replicas": 1, "max_replicas": 1, "free_only": True}
    assert "may cost money" in serve.refusal("/services/taken/scale", **growth)
    assert "No other revision" in serve.refusal("/services/taken/rollback")
    assert "needs a fixed size" in serve.refusal("/services/taken/scale", max_replicas=2)
    assert "no service named other" in serve.refusal("/services/other/scale", max_replicas=2)


def test_a_rollback_goes_to_the_revision_that_is_named(serve):
    url = serve.up("web")
    for word in "two", "three":
        serve.update("web", word=word)
        until(lambda: serve.get("web")["update"]["status"] == "SUCCEEDED")
    assert "revision 9" in serve.refusal("/services/web/rollback", revision=9)
    with Load(url, callers=1) as load:
        load.await_word("three")
        assert serve.change("web", "rollback", revision=1)["revision"] == 1
        load.await_word("one")


def test_a_machine_that_will_not_go_keeps_its_service_in_sight_until_a_purge(serve, bus):
    get(serve.up("sticky", resources=SPOT)).raise_for_status()
    bus.configure(sim={"enabled": True, "faults": {"ignored_delete": 1}})
    first = bus.client.serve.down("sticky", wait=False)
    until(lambda: "it is still there" in str(serve.live("sticky")))
    assert serve.get("sticky")["status"] == "SHUTTING_DOWN"
    bus.client.serve.down("sticky", purge=True)
    bus.client.wait(first)
    assert (bus.client.serve.status(), bus.client.status(), len(bus.machines())) == ([], [], 1)
    bus.configure(sim={"enabled": True}, sweep_seconds=1, stray_grace_seconds=0)
    until(lambda: not bus.machines())


def test_a_replica_drains_on_every_load_balancer(serve, bus, tmp_path):
    url = serve.up("web")
    its_host = {"SKYBUS_SERVE_HOST": "127.0.0.2", "SKYBUS_HOME": str(tmp_path / "home")}
    bus.spawn("second-balancer", ["load-balancer"], **its_host)
    other = url.replace("127.0.0.1", "127.0.0.2")

    def word(url):
        with suppress(httpx.ConnectError):
            return get(url).json()["word"]

    until(lambda: word(other) == "one")
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(get, f"{other}/?until={tmp_path}/go")
        busy = 'skybus_serve_requests_in_flight{service="web",workspace="default"} 1'
        until(lambda: busy in get(f"{bus.url('second-balancer')}/metrics").text)
        serve.update("web", word="two")
        until(lambda: (word(url), word(other)) == ("two", "two"))
        # A whole further update gives the first replica time to be ended, were that allowed.
        serve.update("web", word="three")
        until(lambda: [each["id"] for each in serve.live("web")] == [1, 3])
        (tmp_path / "go").touch()
        assert slow.result().json()["word"] == "one"
    serve.await_replicas("web", {3: "READY"})
    bus.processes["second-balancer"].terminate()
    assert bus.processes.pop("second-balancer").wait(LIMIT_SECONDS) == 0
