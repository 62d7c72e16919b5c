"""Labels, manifests and statuses, also of what the testbed lacks: TPUs, Kueue, memory kills."""

import base64
import json
import os

import pytest

from skybus_provisioner.providers.kubernetes import (
    errors,
    exposing,
    hardware,
    inventory,
    kubeconfig,
    manifests,
    states,
)
from skybus_provisioner.providers.kubernetes.settings import KubernetesSettings, Policy
from skybus_provisioner.providers.protocol import (
    CLUSTER_TAG,
    INSTALLATION_TAG,
    NodeRequest,
    QuotaExceeded,
    Rejected,
    Throttled,
)
from skybus_shared import accelerators
from skybus_shared.contracts.placement import Abilities, Machine, ProviderStatus
from skybus_shared.link.images import Login
from skybus_shared.spec import Resources, TaskConfig
from tests.optimizer.markets import market_of, plan

GKE, GFD = "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"
LABELS = [
    (GKE, "nvidia-tesla-a100", "A100"),
    (GKE, "nvidia-a100-80gb", "A100-80GB"),
    (GKE, "nvidia-h100-80gb", "H100"),
    (GKE, "nvidia-h100-mega-80gb", "H100-MEGA"),
    (GKE, "nvidia-h200-141gb", "H200"),
    (GKE, "nvidia-gb200", "GB200"),
    (GFD, "NVIDIA-H100-80GB-HBM3", "H100"),
    (GFD, "NVIDIA-A100-SXM4-80GB", "A100-80GB"),
    (GFD, "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "A100-MIG-1g.5gb"),
    (GFD, "Tesla-T4", "T4"),
    (GFD, "NVIDIA-GeForce-RTX-4090", "RTX4090"),
    ("karpenter.k8s.aws/instance-gpu-name", "a10g", "A10G"),
    ("gpu.nvidia.com/class", "H100_NVLINK_80GB", "H100"),
    ("nebius.com/gpu-name", "L40S", "L40S"),
    ("skypilot.co/accelerator", "a100-80gb", "A100-80GB"),
    ("amd.com/gpu.product-name", "AMD_Instinct_MI300X_OAM", "MI300X"),
]


@pytest.mark.parametrize(("label", "value", "model"), LABELS)
def test_a_vendors_label_names_the_model(label, value, model):
    resource = hardware.resource_for({label: value})
    found = hardware.accelerator_of({label: value}, {resource: 8})
    assert accelerators.key(found.model) == accelerators.key(model)
    assert (found.selector, found.resource.startswith("amd")) == (((label, value),), "MI3" in model)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("250m", 0.25), ("2", 2), ("1Gi", 2**30), ("1G", 1e9), ("129e6", 129e6), ("5k", 5000)],
)
def test_quantities(text, amount):
    assert inventory.quantity(text) == amount


def node(name, labels=(), taints=(), ready="True", **has):
    return inventory.node_of(
        {
            "metadata": {"name": name, "labels": dict(labels)},
            "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
            "status": {
                "allocatable": {"cpu": "64", "memory": "256Gi", **has},
                "conditions": [{"type": "Ready", "status": ready}],
            },
        }
    )


def tpus(model, topology, chips, count):
    labels = {hardware.TPU_LABEL: model, hardware.TOPOLOGY_LABEL: topology}
    has = {hardware.TPU: str(chips)}
    return [node(f"{topology}-{chips}-{n}", labels, [hardware.TPU], **has) for n in range(count)]


def request(machine=None, *, nodes=1, login=None, resources=(), **config):
    return NodeRequest(
        key="k" * 32,
        region="ctx",
        index=0,
        machine=machine or Machine(cloud="kubernetes", cpus=2, memory=4),
        tags={CLUSTER_TAG: "9_Lives.", INSTALLATION_TAG: "i"},
        group=["k" * 32, *map(str, range(1, nodes))],
        login=login,
        resources=Resources(**dict(resources)),
        config=TaskConfig.model_validate({"kubernetes": config}),
    )


def pod_of(wanted, accelerator=None, **settings):
    policy = manifests.policy_of(wanted, Policy(**settings))
    return manifests.pod(wanted, manifests.pod_name(wanted), policy, accelerator, now=1000)


def placed(nodes, text, bookings=(), **settings):
    """The plan for a task, and the pod that it leads to."""
    shapes = inventory.shapes_of(nodes, bookings, Policy(**settings))
    hosts = inventory.hosts_of("ctx", shapes)
    status = ProviderStatus(
        name="kubernetes", enabled=True, detail="", hosts=hosts, abilities=Abilities(queues=True)
    )
    task = plan(market_of([status]), text, clouds=None).tasks[0]
    if task.choice is None:
        return task, None
    kinds = (shape.accelerator for shape in shapes if shape.accelerator)
    accelerator = next((each for each in kinds if each.kind == task.choice.instance_type), None)
    machine = Machine.model_validate(task.choice.model_dump())
    return task, pod_of(request(machine, nodes=task.num_nodes), accelerator, **settings)


SLICES = [
    *tpus("tpu-v6e-slice", "2x4", 8, 1),
    *tpus("tpu-v6e-slice", "2x4", 4, 2),
    *tpus("tpu-v6e-slice", "4x4", 4, 4),
    *tpus("tpu-v5p-slice", "2x2x1", 4, 1),
]
TPU_TASKS = {
    "one host by GKE's name": ("tpu-v6e-slice:8", 1, "2x4", "8"),
    "one host by its usual name": ("tpu-v6e-8", 1, "2x4", "8"),
    "the same topology on two hosts": ("tpu-v6e-slice:4", 2, "2x4", "4"),
    "four hosts": ("tpu-v6e-slice:4", 4, "4x4", "4"),
    "a name that counts cores": ("tpu-v5p-8", 1, "2x2x1", "4"),
}


@pytest.mark.parametrize(
    ("name", "nodes", "topology", "chips"), TPU_TASKS.values(), ids=list(TPU_TASKS)
)
def test_a_tpu_pod_selects_its_slice(name, nodes, topology, chips):
    _, pod = placed(SLICES, f"num_nodes: {nodes}\nresources: {{infra: k8s, gpus: '{name}'}}")
    assert pod["spec"]["nodeSelector"][hardware.TOPOLOGY_LABEL] == topology
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {hardware.TPU: chips}
    assert [each["key"] for each in pod["spec"]["tolerations"]] == [hardware.TPU]
    assert ("gke-nodepool" in json.dumps(pod["spec"].get("affinity"))) == (nodes > 1)


def test_a_part_of_a_slice_is_refused():
    task, _ = placed(SLICES, "num_nodes: 3\nresources: {gpus: 'tpu-v6e-slice:4'}")
    assert "is taken whole, as num_nodes: 4" in task.model_dump_json()


def test_what_is_free_leaves_out_other_pods_and_nodes_that_take_none():
    gpus = {"labels": {GFD: "NVIDIA-L4"}, hardware.NVIDIA: "4"}
    nodes = [
        node("a", taints=[hardware.NVIDIA], **gpus),
        node("b", taints=["dedicated"], **gpus),
        node("c", ready="Unknown", **gpus),
    ]
    asks = {"resources": {"requests": {"cpu": "1500m", hardware.NVIDIA: "3"}}}
    booking = inventory.booking_of({"spec": {"nodeName": "a", "containers": [asks]}})
    shapes = inventory.shapes_of(nodes, [booking], Policy())
    assert inventory.describe(shapes) == "3 nodes with 62.5 of 192 CPUs, 1 of 12 L4 free"


def test_a_pool_at_zero_offers_what_the_settings_say_and_no_more():
    pools = [{"cpus": 8, "memory": 32, "accelerators": 2, "labels": {GKE: "nvidia-l4"}}]
    assert placed([], "resources: {gpus: 'L4:4'}", node_pools=pools)[1] is None
    _, pod = placed([], "resources: {gpus: 'L4:2'}", node_pools=pools)
    assert pod["spec"]["nodeSelector"] == {GKE: "nvidia-l4"}
    assert states.note_of(pod).patience == manifests.SCALE_UP_SECONDS


def test_a_plain_pod_asks_for_no_privilege():
    pod = pod_of(request())
    assert pod["metadata"]["name"] == "c9-lives-0-kkkkkkkk"
    assert not {"tolerations", "nodeSelector", "securityContext"} & pod["spec"].keys()
    assert "securityContext" not in pod["spec"]["containers"][0]
    assert pod["spec"]["automountServiceAccountToken"] is False


@pytest.mark.parametrize(
    ("fuse", "mounts_buckets", "rights", "limits"),
    [
        ("off", True, None, {}),
        ("privileged", False, None, {}),
        ("privileged", True, {"privileged": True}, {}),
        ("a.io/fuse", True, {"capabilities": {"add": ["SYS_ADMIN"]}}, {"a.io/fuse": "1"}),
    ],
)
def test_only_a_pod_that_mounts_buckets_gets_rights_for_fuse(fuse, mounts_buckets, rights, limits):
    wanted = request().model_copy(update={"mounts_buckets": mounts_buckets})
    [own] = pod_of(wanted, fuse=fuse)["spec"]["containers"]
    assert (own.get("securityContext"), own["resources"].get("limits")) == (rights, limits)


def test_kueue_gets_one_group():
    pod = pod_of(request(nodes=3, resources={"priority_class": "high"}, quota={"queue": "ml"}))
    marks = pod["metadata"]["labels"] | pod["metadata"]["annotations"]
    assert {k.partition("/")[2]: v for k, v in marks.items() if k.startswith("kueue.")} == {
        "queue-name": "ml",
        "pod-group-name": f"skybus-{'k' * 32}",
        "pod-group-total-count": "3",
        "retriable-in-group": "false",
        "priority-class": "high",
    }
    assert "priorityClassName" not in pod["spec"]
    assert states.note_of(pod).patience == manifests.KUEUE_SECONDS


def test_pod_config_adds_and_replaces_but_cannot_unhook_the_pod():
    theirs = {
        "metadata": {"name": "other", "labels": {manifests.KEY_LABEL: "x", "on": True}},
        "spec": {
            "restartPolicy": "Always",
            "serviceAccountName": "trainer",
            "containers": [{"name": "side"}, {"command": ["ray"], "workingDir": "/w"}],
            "volumes": [{"name": "dshm", "hostPath": {"path": "/dev/shm"}}],
        },
    }
    pod = pod_of(request(pod_config=theirs), set_pod_resource_limits=1.5)
    ours, side = pod["spec"]["containers"]
    assert (ours["command"][0], ours["workingDir"], side) == ("sh", "/w", {"name": "side"})
    assert ours["resources"]["limits"] == {"cpu": "3000m", "memory": "6144Mi"}
    assert pod["spec"]["volumes"][1] == theirs["spec"]["volumes"][0]
    assert (pod["spec"]["restartPolicy"], pod["spec"]["automountServiceAccountToken"]) == (
        "Never",
        True,
    )
    assert (
        pod["metadata"]["labels"].items() >= {manifests.KEY_LABEL: "k" * 32, "on": "true"}.items()
    )
    assert pod["metadata"]["name"] != "other"


@pytest.mark.parametrize(
    "config",
    [
        {"pod_config": {"spec": "text"}},
        {"pod_config": {"spec": {"containers": None}}},
        {"pod_config": {"spec": {"containers": [{"resources": {"limits": {hardware.NVIDIA: 1}}}]}}},
        {"custom_metadata": {"labels": 3}},
        {"kueue": {"queue": "misnamed"}},
        {"quota": {"account": "slurm's"}},
    ],
    ids=json.dumps,
)
def test_a_misshapen_setting_is_refused_by_name(config):
    with pytest.raises(Rejected, match=next(iter(config))):
        pod_of(request(**config))


def test_a_password_is_in_the_secret_alone():
    machine = Machine(cloud="kubernetes", cpus=1, memory=1, image="team/app:1")
    wanted = request(machine, login=Login("registry.example", "me", "hunter22"))
    pod, secret = pod_of(wanted), manifests.pull_secret(wanted, "name", Policy())
    token = base64.b64encode(b"me:hunter22").decode()
    assert json.loads(secret["stringData"][".dockerconfigjson"])["auths"] == {
        "registry.example": {"auth": token}
    }
    assert pod["spec"]["containers"][0]["image"] == "registry.example/team/app:1"
    assert "hunter22" not in json.dumps(pod)
    assert token not in json.dumps(pod)


def test_a_contexts_settings_are_laid_over_the_rest():
    settings = KubernetesSettings(
        image="a",
        custom_metadata={"labels": {"x": "1"}},
        context_configs={"c": {"namespace": "n", "custom_metadata": {"labels": {"y": "2"}}}},
    )
    policy = settings.policy_for("c")
    assert (policy.image, policy.namespace) == ("a", "n")
    assert policy.custom_metadata == {"labels": {"x": "1", "y": "2"}}


def container(**state):
    return {"containerStatuses": [{"name": "skybus", "image": "app:1", "state": state}]}


def condition(kind, status="True", **rest):
    return {"conditions": [{"type": kind, "status": status, **rest}]}


FULL = condition("PodScheduled", "False", message="0/3 nodes are available. preemption: no")
SCALING = [{"reason": "TriggeredScaleUp", "message": "0->1"}]
PULLING = [{"reason": "Pulling", "type": "Normal", "message": 'Pulling image "app:1"'}]
UNMOUNTED = [{"reason": "FailedMount", "type": "Warning", "message": "no such claim"}]
KILLED = container(terminated={"reason": "Error", "exitCode": 137})
SLOW_PULL = container(waiting={"reason": "ErrImagePull", "message": "i/o timeout"})
STATUSES = {  # Its status, its events, its age, and what is said: a wait, or a fault of this kind.
    "full, so far": (FULL, [], 5, None, "it is unschedulable: 0/3 nodes are available"),
    "full, too long": (FULL, [], 11, "capacity", "after 10 s, it is unschedulable"),
    "a node is coming": (FULL, SCALING, 600, None, "a node is being added: 0->1"),
    "the node never came": (FULL, SCALING, 901, "capacity", "after 900 s"),
    "a large image": (container(waiting={}), PULLING, 1800, None, 'it is pulling image "app:1"'),
    "a missing volume": (container(waiting={}), UNMOUNTED, 20, None, "FailedMount: no such claim"),
    "it stays missing": (container(waiting={}), UNMOUNTED, 301, "failure", "no such claim"),
    "a registry's hiccup": (SLOW_PULL, [], 5, None, "image app:1 cannot be pulled: i/o timeout"),
    "a registry that is down": (SLOW_PULL, [], 31, "rejection", "cannot be pulled"),
    "out of memory": (
        container(terminated={"reason": "OOMKilled", "exitCode": 137}),
        [],
        99,
        "failure",
        "its pod ran out of memory, at its limit of 4096Mi",
    ),
    "a node short of memory": (
        {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory", **KILLED},
        [],
        99,
        "capacity",
        "evicted: The node was low on memory",
    ),
    "a higher priority": (
        KILLED | condition("DisruptionTarget", reason="PreemptionByScheduler"),
        [],
        99,
        "capacity",
        "its pod was preempted",
    ),
    "Kueue's preemption": (
        KILLED | condition("TerminationTarget", message="Preempted to accommodate a workload"),
        [],
        99,
        "capacity",
        "its pod was preempted: Preempted to accommodate",
    ),
}


@pytest.mark.parametrize(
    ("status", "events", "age", "kind", "words"), STATUSES.values(), ids=list(STATUSES)
)
def test_a_pods_true_reason_is_told(status, events, age, kind, words):
    pod = pod_of(request(), set_pod_resource_limits=True) | {"status": status}
    pod["metadata"]["namespace"] = "default"
    pod["spec"]["nodeName"] = None if status is FULL else "a"
    instance = states.instance_of(pod, states.note_of(pod), events, 1000 + age)
    assert (instance.fault and instance.fault.kind) == kind
    assert words in (instance.waiting or instance.fault.reason)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (403, "exceeded quota: gpus", QuotaExceeded),
        (403, "violates PodSecurity", Rejected),
        (400, "admission webhook denied the request", Rejected),
        (429, "slow down", Throttled),
        (504, "timeout", errors.ApiError),  # The pod may exist.
    ],
)
def test_what_a_refusal_means(status, message, kind):
    assert type(errors.for_launch(errors.ApiError(status, "", message))) is kind


def test_ports_behind_a_load_balancer_or_a_domain():
    head, pod = request(resources={"ports": 80}), {"metadata": {"name": "p", "uid": "u"}}
    service = exposing.service(head, pod, Policy())
    service["status"] = {"loadBalancer": {"ingress": [{"ip": "2001:db8::1"}]}}
    assert exposing.through_service(service, pod)[0].address == "[2001:db8::1]:80"
    ingress = exposing.ingress(head, pod, Policy(ports="ingress", ingress={"domain": "ml.example"}))
    assert exposing.through_ingress(ingress)[0].address == "http://p-80.ml.example/"
    with pytest.raises(Rejected, match="100 ports"):
        exposing.numbers(["1000-1100"])


def test_kubeconfigs_are_merged_and_a_broken_one_tells_no_secret(tmp_path):
    first = """
current-context: b
contexts: [{name: a, context: {cluster: c, user: u}}]
users: [{name: u, user: {client-key: keys/u.key}}]
"""
    second = """
contexts: [{name: a, context: {namespace: later}}, {name: b, context: {cluster: c}}, broken]
clusters: [{name: c, cluster: {server: "https://c.example/"}}]
"""
    texts = {"1": first, "2": second, "3": "token: [hunter22\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    config = kubeconfig.load(os.pathsep.join(str(tmp_path / name) for name in "1234"), {})
    assert [(c.name, c.namespace, c.server) for c in config.contexts.values()] == [
        ("b", "default", "https://c.example"),
        ("a", "default", "https://c.example"),
    ]
    assert config.contexts["a"].user == {"client-key": str(tmp_path / "keys/u.key")}
    assert config.problems == {str(tmp_path / "3"): "it is not valid YAML, at line 2"}
