import pytest

from skybus_shared.spec import Autostop, JobRecovery, Resources, gpu_memory_request, infra

SPELLINGS = [
    ("infra: AWS/us-east-1/us-east-1a", "zone", "us-east-1a"),
    ("infra: '*/us-east-1'", "cloud", None),
    ("infra: gcp/*/us-east1-b", "region", None),
    ("infra: k8s/arn:eks:cluster/main", "region", "arn:eks:cluster/main"),
    ("infra: ssh/lab", "region", "lab"),
    ("infra: local", "cloud", "local"),
    ("cloud: K8s", "cloud", "kubernetes"),
    ("gpus: tpu-v4-8", "cloud", "gcp"),
    ("gpus: tpu-v5-lite-podslice:4", "cloud", "kubernetes"),
    ("gpus: h100:8", "accelerators", {"h100": 8}),
    ("accelerators: L4:0.5", "accelerators", {"L4": 0.5}),
    ("accelerators: {H100: 8}", "accelerators", {"H100": 8}),
    ("accelerators: 4090", "accelerators", {"4090": 1}),
    ("accelerators: T4:0", "accelerators", None),
    ("accelerators: 80GB+:4", "accelerators", {"80GB+": 4}),
    ("accelerators: nvidia:80GB+", "accelerators", {"nvidia:80GB+": 1}),
    ("accelerators: nvidia:80GB:4", "accelerators", {"nvidia:80GB": 4}),
    ("cpus: 4.0", "cpus", "4"),
    ("cpus: 0.5+", "cpus", "0.5+"),
    ("memory: 16G", "memory", "16"),
    ("memory: 16 GiB+", "memory", "16+"),
    ("memory: 1.5TB", "memory", "1536"),
    ("memory: 512Mi", "memory", "0.5"),
    ("memory: 4X", "memory", "4x"),
    ("infra: slurm, memory: 0", "memory", "0"),
    ("disk_size: 1.5TB", "disk_size", 1536),
    ("disk_size: 1500MB", "disk_size", 2),
    ("ephemeral_storage: 100G", "ephemeral_storage", 100),
    ("disk_tier: BEST", "disk_tier", "best"),
    ("local_disk: nvme", "local_disk", "nvme:100+"),
    ("local_disk: 1000+", "local_disk", "nvme:1000+"),
    ("local_disk: SSD:500", "local_disk", "ssd:500"),
    ("use_spot: yes", "use_spot", True),
    ("use_spot: null", "use_spot", False),
    ("ports: [8081, '443, 80', 8070-8080, 8075]", "ports", ["80", "443", "8070-8081"]),
    ("labels: {team: 7, v: 1.10, on: no}", "labels", {"team": "7", "v": "1.10", "on": "no"}),
    ("infra: k8s, image_id: 'ubuntu:24.04'", "image_id", "docker:ubuntu:24.04"),
    ("infra: aws, image_id: {us-east-1: ami-1}", "image_id", {"us-east-1": "ami-1"}),
    ("autostop: false", "autostop", False),
    ("autostop: -1", "autostop", False),
    ("autostop: true", "autostop", Autostop(idle_minutes=0)),
    ("autostop: 1", "autostop", Autostop(idle_minutes=1)),
    ("autostop: 30s", "autostop", Autostop(idle_minutes=0.5)),
    ("autostop: {idle_minutes: 2h, down: on}", "autostop", Autostop(idle_minutes=120, down=True)),
    ("spot_recovery: failover", "job_recovery", JobRecovery(strategy="FAILOVER")),
    (
        "job_recovery: {recover_on_exit_codes: 33}",
        "job_recovery",
        JobRecovery(recover_on_exit_codes=[33]),
    ),
    ("priority: -5", "priority", -5),
]


@pytest.mark.parametrize(("text", "key", "value"), SPELLINGS, ids=[row[0] for row in SPELLINGS])
def test_a_spelling_is_understood_and_survives_json(read_task, text, key, value):
    [resources] = read_task(f"resources: {{{text}}}").resources
    assert getattr(resources, key) == value
    assert Resources.model_validate_json(resources.model_dump_json()) == resources


def test_what_is_not_written_is_unset(read_task):
    assert read_task("run: x").resources == [Resources()]
    assert not any(Resources().model_dump().values())


def test_whole_counts_print_as_integers():
    assert '"accelerators":{"H100":8}' in Resources(accelerators={"H100": 8.0}).model_dump_json()


ALTERNATIVES = {
    "a list is an order": ("gpus: [L4, A100:2]", True, ["L4:1", "A100:2"]),
    "a list of maps": ("gpus: [L4: 2, T4: 1]", True, ["L4:2", "T4:1"]),
    "a set": ("gpus: {L4:1, A100:2, T4}", False, ["L4:1", "A100:2", "T4:1"]),
    "a map": ("gpus: {L4: 1, A100: 2}", False, ["L4:1", "A100:2"]),
    "repeats": ("gpus: [L4, L4:1]", True, ["L4:1"]),
    "a set in each entry": (
        "gpus: {L4, T4}, any_of: [{infra: aws}, {infra: gcp, accelerators: A10}]",
        False,
        ["aws L4:1", "aws T4:1", "gcp A10:1"],
    ),
    "infra replaces the whole place": (
        "cloud: aws, region: r1, ordered: [{zone: z}, {infra: gcp}]",
        True,
        ["aws r1 z", "gcp"],
    ),
    "a region within infra": ("infra: aws, any_of: [{region: r2}]", False, ["aws r2"]),
}


@pytest.mark.parametrize(("text", "ordered", "want"), ALTERNATIVES.values(), ids=list(ALTERNATIVES))
def test_alternatives(read_task, text, ordered, want):
    task = read_task(f"resources: {{{text}}}")
    found = []
    for r in task.resources:
        gpus = [f"{name}:{count}" for name, count in (r.accelerators or {}).items()]
        found.append(" ".join(filter(None, [r.cloud, r.region, r.zone, *gpus])))
    assert (task.resources_ordered, found) == (ordered, want)


def test_an_entrys_labels_join_the_outer_ones(read_task):
    task = read_task("resources: {labels: {a: 1, b: 1}, any_of: [{labels: {b: 2}}, {}]}")
    assert [r.labels for r in task.resources] == [{"a": "1", "b": "2"}, {"a": "1", "b": "1"}]


@pytest.mark.parametrize(
    ("name", "request_"),
    [
        ("80GB", (None, 80, False)),
        ("80gb+", (None, 80, True)),
        ("NVIDIA:24G+", ("nvidia", 24, True)),
        ("A100-80GB", None),
        ("4090", None),
    ],
)
def test_gpu_memory_request(name, request_):
    assert gpu_memory_request(name) == request_


def test_an_installed_provider_is_a_cloud(read_task, refusal, tmp_path, monkeypatch):
    assert "unknown cloud 'acme'" in refusal("resources: {infra: acme}")
    package = tmp_path / "acme-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[skybus.providers]\nacme = acme:Provider\n")
    monkeypatch.syspath_prepend(tmp_path)
    infra.installed_providers.cache_clear()
    try:
        assert read_task("resources: {infra: Acme/west}").resources[0].cloud == "acme"
    finally:
        infra.installed_providers.cache_clear()
