"""Pods that are deleted or evicted."""

import pytest

from tests.infra import scenarios
from tests.infra.k8s.objects import pod_config, pods
from tests.infra.scenarios import output_of, reason_of, task
from tests.system.managing import Managing
from tests.waiting import until

SAVING = "trap 'echo saved; exit 0' USR1; echo set; while :; do sleep 0.1; done"


def test_a_pod_that_someone_deletes_takes_its_secret_and_service_along(bus, bed):
    bus.launch("a", task(bed, resources={"image_id": "busybox:1", "ports": 80}, envs=bed.login()))
    until(lambda: {"pod", "secret", "service"} < {left.split("/")[0] for left in bed.leftovers()})
    bed.kubectl("delete", "pod", pods(bed)[0]["metadata"]["name"])
    bed.assert_clean()
    until(lambda: "its pod was deleted" in reason_of(bus, "a"))


def test_an_eviction_warns_the_job_and_is_named(bus, bed):
    job = bus.launch("a", task(bed, SAVING))
    stubborn = bus.submit("a", "echo on; sleep 9999")
    until(lambda: bus.output(job) and bus.output(stubborn))
    name = pods(bed)[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    eviction["deleteOptions"] = {"gracePeriodSeconds": 8}
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    bed.kubectl("create", "--raw", path, "-f", "-", given=eviction)
    output = output_of(bus, job)
    assert "Kubernetes deletes this pod in" in output
    assert output.endswith("saved\n")
    assert "its pod was evicted: Eviction API" in bus.finish(stubborn)[0].reason


@pytest.mark.parametrize(
    ("manner", "resumed_from"), [([], "step 2"), (["--force", "--grace-period=0"], "step")]
)
def test_a_managed_job_recovers_from_the_deletion_of_its_pod(bus, bed, manner, resumed_from):
    jobs = Managing(bus)
    job = jobs.launch(task(bed, scenarios.RESUMING, checkpoint_interval=0.2))
    jobs.await_output(job, "training")
    until(lambda: jobs.tasks(job)[0]["checkpoint_at"])
    bed.kubectl("delete", "pod", pods(bed)[0]["metadata"]["name"], "--wait=false", *manner)
    assert (jobs.finish(job)["status"], jobs.job(job)["recoveries"]) == ("SUCCEEDED", 1)
    first, second = jobs.attempts(job)
    assert (first["outcome"], first["cluster"] != second["cluster"]) == ("lost", True)
    assert "delete" in first["cause"]
    assert f"resumed from {resumed_from}" in jobs.log(job, attempt=2)


def test_a_pod_that_fills_its_disk_is_evicted_for_that(bus, bed):
    config = pod_config(volumes=[{"name": "skybus", "emptyDir": {"sizeLimit": "1Mi"}}])
    job = bus.launch(
        "a", task(bed, "head -c 9000000 /dev/zero >/skybus/big; sleep 9999", config=config)
    )
    assert 'evicted: Usage of EmptyDir volume "skybus" exceeds' in bus.finish(job)[0].reason
