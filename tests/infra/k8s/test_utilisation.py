"""What a pod is seen to use."""

from tests.infra.k8s.objects import existing, pods
from tests.infra.scenarios import task
from tests.waiting import until

# It serves the page that it is given, as NVIDIA's exporter would on a host with GPUs.
EXPORTER = 'mkdir /tmp/page; cd /tmp/page; echo "$0" >metrics; exec python3 -m http.server 9400'


def test_a_pod_is_measured_alone_and_its_gpus_by_the_exporter_of_its_host(bus, bed):
    def use(**dcgm):
        bus.configure(**bed.settings(dcgm=dcgm), metrics={"sample_seconds": 0.2})

    def seen():
        return bus.http.get("/v1/clusters/a/utilisation").json()

    use(enabled=False)
    hold = "python3 -c \"import time; held = b'x' * 100 * 2**20; time.sleep(600)\""
    bus.launch("a", task(bed, hold, resources={"gpus": "H100:2", "cpus": 0.5, "memory": 1}))
    until(lambda: 0.1 < (seen()["memory"] or 0) < 0.3)  # Its host has far more in use.
    [pod] = pods(bed)
    owners = [("other", 100), (pod["metadata"]["name"], 80), (pod["metadata"]["name"], 40)]
    page = "\n".join(
        f'DCGM_FI_DEV_GPU_UTIL{{gpu="{gpu}",namespace="default",pod="{name}"}} {percent}'
        for gpu, (name, percent) in enumerate(owners)
    )
    container = {"name": "it", "image": pod["spec"]["containers"][0]["image"]}
    exporter = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "dcgm", "labels": {"app.kubernetes.io/name": "dcgm-exporter"}},
        "spec": {
            "nodeName": pod["spec"]["nodeName"],
            "hostNetwork": True,  # Only the hosts' addresses can be reached from outside them.
            "terminationGracePeriodSeconds": 0,
            "containers": [container | {"command": ["sh", "-c", EXPORTER, page]}],
        },
    }
    with existing(bed, exporter):
        bed.kubectl("wait", "--for=condition=Ready", "pod/dcgm")
        for way in {}, {"direct": True}, {"url": "http://{host}:9400/metrics", "selector": "a=b"}:
            use(selector="app=another")
            until(lambda: seen()["gpu"] is None)
            use(**way)
            until(lambda: seen()["gpu"] is not None)
            assert [gpu["utilisation"] for gpu in seen()["nodes"][0]["gpus"]] == [0.8, 0.4]
    assert "no DCGM exporter runs there" in (bus.folder / "provisioner.log").read_text()
