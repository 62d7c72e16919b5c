"""What a pod is made of, and why one is refused or has to wait."""

import json

import pytest
import yaml

from tests.infra.k8s.objects import POD, existing, pod_config, pods
from tests.infra.scenarios import begin_launch, output_of, reason_of, refusal, task
from tests.system.managing import Managing
from tests.waiting import until


def test_an_image_with_no_root_home_or_python_works(bus, bed, skybus, tmp_path):
    (tmp_path / "in.txt").write_text("mounted\n")
    wanted = {"image_id": "localhost/nonroot:1"}
    text = task(bed, "id -u; cat ~/in.txt /tmp/a/in.txt", resources=wanted)
    text += "file_mounts: {~/in.txt: in.txt, /tmp/a/in.txt: in.txt}"
    (tmp_path / "task.yaml").write_text(text)
    assert skybus("launch", "-c", "A_long.Name", "task.yaml").out == "1234\nmounted\nmounted\n"


def test_pods_that_share_a_home_keep_their_agents_apart(bus, bed):
    allowed = f"{POD}.spec.volumes.hostPath"
    bus.configure(**bed.settings(), isolation={"allow": [allowed]})
    config = pod_config(
        nodeSelector={"kubernetes.io/hostname": "node1"},
        volumes=[
            {"name": "home", "hostPath": {"path": "/run/shared-home", "type": "DirectoryOrCreate"}}
        ],
        containers=[{"volumeMounts": [{"name": "home", "mountPath": "/root"}]}],
    )
    job = bus.launch("a", task(bed, "hostname", config=config, num_nodes=2))
    names = {output_of(bus, job, rank=rank).strip() for rank in range(2)}
    assert names == {pod["metadata"]["name"] for pod in pods(bed)}


def test_the_pod_is_as_the_settings_and_the_task_say(bus, bed):
    variable = {"name": "FROM", "value": "settings"}
    usual = {"spec": {"containers": [{"env": [variable, {"name": "KEPT", "value": "yes"}]}]}}
    bus.configure(**bed.settings(pod_config=usual, custom_metadata={"annotations": {"team": 7}}))
    own = pod_config(containers=[{"name": "ray-node", "env": [variable | {"value": "task"}]}])
    wanted = {"labels": {"project": "a"}, "ports": 80, "cpus": 0.25, "memory": 1}
    job = bus.launch(
        "a", task(bed, "echo $FROM $KEPT; ls /var/run/secrets", resources=wanted, config=own)
    )
    assert bus.finish(job)[1].startswith(b"task yes\nls: cannot access")
    [pod] = pods(bed)
    assert pod["metadata"]["labels"]["project"] == "a"
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "250m", "memory": "1Gi"}
    }
    assert not [each for each in pod["spec"]["tolerations"] if "gpu" in each["key"]]
    service = json.loads(bed.kubectl("get", "service", pod["metadata"]["name"], "-o", "json"))
    assert service["metadata"]["annotations"] == {"team": "7"}


REFUSALS = {
    "no such image": (
        {"image_id": "localhost/absent:1"},
        pod_config(containers=[{"imagePullPolicy": "Never"}]),
        "ErrImageNeverPull",
    ),
    "no shell": ({"image_id": "localhost/pause:1"}, {}, "its image has no `sh`"),
    "a misspelt pod_config": ({}, pod_config(nodeSelektor={}), 'unknown field "spec.nodeSelektor"'),
    "a missing secret": (
        {},
        pod_config(containers=[{"envFrom": [{"secretRef": {"name": "absent"}}]}]),
        'secret "absent" not found',
    ),
    "refused admission": ({"priority_class": "absent"}, {}, "no PriorityClass with name absent"),
    "no node fits": (
        {},
        {
            "kubernetes": {
                "provision_timeout": 0,
                "pod_config": {"spec": {"nodeSelector": {"a": "b"}}},
            }
        },
        "it is unschedulable: 0/2 nodes are available: 2 node(s) didn't match",
    ),
}


@pytest.mark.parametrize(("resources", "config", "cause"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_pod_that_is_refused_names_the_cause(bus, bed, resources, config, cause):
    bus.configure(**bed.settings(), isolation={"allow": [POD]})
    assert cause in refusal(bus, task(bed, resources=resources, config=config))


def test_a_private_image_needs_a_pull_secret(bus, bed):
    text = task(bed, "id -u", resources={"image_id": f"{bed.registry}/nonroot:1"})
    text += yaml.safe_dump({"config": pod_config(containers=[{"imagePullPolicy": "Always"}])})
    assert "401 Unauthorized" in refusal(bus, text)
    account = [f"--docker-{key.rpartition('_')[2].lower()}={v}" for key, v in bed.login().items()]
    secret = bed.kubectl(
        "create", "secret", "docker-registry", "ours", *account, "--dry-run=client", "-oyaml"
    )
    with existing(bed, yaml.safe_load(secret)):
        bus.configure(**bed.settings(image_pull_secrets=["ours"]))
        assert output_of(bus, bus.launch("a", text)) == "1234\n"


def test_the_pods_of_a_job_group_reach_each_other_by_name(bus, bed):
    jobs = Managing(bus)
    fetch = "import urllib.request as r; print(r.urlopen('http://server-0.duo:8000').status)"
    server = task(bed, "python3 -m http.server 8000", name="server")
    client = task(bed, f'until python3 -c "{fetch}"; do sleep 0.2; done', name="client")
    header = "name: duo\nexecution: parallel\nprimary_tasks: client\n"
    job = jobs.launch("---\n".join([header, server, client]))
    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert jobs.log(job, "client").endswith("200\n")


def test_a_pool_that_is_scaled_to_zero_is_waited_for(bus, bed):
    label = "cloud.google.com/gke-accelerator"
    bus.configure(**bed.settings(autoscaler="gke"))
    wanted = {"gpus": "L4:1", "cpus": 0.5, "memory": 1}
    request = begin_launch(bus, "a", task(bed, resources=wanted))
    until(lambda: "unschedulable" in reason_of(bus, "a"))
    bed.kubectl("label", "node", "node2", f"{label}=nvidia-l4")  # As if it had just been added.
    try:
        output_of(bus, bus.client.wait(request).job)
        assert pods(bed)[0]["spec"]["nodeName"] == "node2"
    finally:
        bed.kubectl("label", "node", "node2", f"{label}-")


def test_pods_that_kueue_would_hold_wait_until_they_are_let_in(bus, bed):
    bus.configure(**bed.settings(), isolation={"allow": ["config.kubernetes.kueue"]})
    config = pod_config(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    config["kubernetes"]["kueue"] = {"local_queue_name": "research"}
    request = begin_launch(bus, "a", task(bed, config=config, num_nodes=2))
    until(lambda: "Kueue has not admitted it from queue research" in reason_of(bus, "a"))
    for pod in until(lambda: len(found := pods(bed)) == 2 and found):
        assert pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "2"
        bed.kubectl(
            "patch", "pod", pod["metadata"]["name"], "-p", '{"spec": {"schedulingGates": null}}'
        )
    output_of(bus, bus.client.wait(request).job)


def test_an_ingress_is_accepted_and_its_address_is_shown(bus, bed):
    bus.configure(**bed.settings(ports="ingress"))
    bus.launch("a", task(bed, resources={"ports": "8000-8001"}))
    assert "no ingress controller" in bus.client.endpoints("a")[0].note
    name = pods(bed)[0]["metadata"]["name"]
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}}})
    bed.kubectl("patch", "ingress", name, "--subresource=status", "-p", status)
    addresses = [endpoint.address for endpoint in bus.client.endpoints("a")]
    assert addresses == [
        f"http://lb.example/skybus/default/{name}/{port}/" for port in (8000, 8001)
    ]
