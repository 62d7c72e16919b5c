"""What the admin fixes in config.yaml, and the ways in which a client might get round it."""

import random

import pytest
import yaml

from skybus_gateway.policy import changes
from skybus_gateway.policy.fixing import with_servers_layers
from skybus_gateway.policy.settings import guarded_config
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config
from skybus_shared.spec import FileLayer, Overrides, load, load_settings

CONFIG = load_settings(
    b"""
task_config:
  defaults: {kubernetes: {provision_timeout: 60}, gcp: {vpc_name: shared, enable_gvnic: true}}
  fixed:
    docker: {run_options: [--init]}
    slurm: {sbatch_options: {account: lab, time_min: 5, partition: small}}
    kubernetes:
      kueue: {local_queue_name: team}
      set_pod_resource_limits: true
      custom_metadata: {labels: {example.com/team: a}}
      pod_config:
        spec: {securityContext: {runAsUser: 1000}, tolerations: [{key: a}], serviceAccountName: low}
  locked: [hooks, kubernetes.pod_config.spec.containers.image]
workspaces:
  other:
    task_config: {defaults: {gcp: {vpc_name: others}}, fixed: {kubernetes: {provision_timeout: 5}}}
""",
    Config,
    filename="config.yaml",
)
SPEC = "kubernetes.pod_config.spec"


def config_of(text="run: x", *flags, layers=(), workspace="default"):
    loaded = load(text, Overrides(config=list(flags)), layers=layers)
    return with_servers_layers(loaded, CONFIG, workspace).workload.tasks[-1].config


CROSSINGS = {
    "another value": ("slurm.sbatch_options.account=rich", "slurm.sbatch_options.account"),
    "a null": ("docker.run_options=", "docker.run_options"),
    "an empty list": ("docker.run_options=[]", "docker.run_options"),
    "a longer list": ("docker.run_options=[--init, --privileged]", "docker.run_options"),
    "an item for a list that would grow": (
        f"{SPEC}.tolerations=[{{key: b}}]",
        f"{SPEC}.tolerations",
    ),
    "a null for its section": ("docker=", "docker.run_options"),
    "a null above it": (f"{SPEC}.securityContext=null", "runAsUser"),
    "a list above it": (f"{SPEC}.securityContext=[]", "runAsUser"),
    "a map in its place": (f"{SPEC}.securityContext.runAsUser.a=1", "runAsUser"),
    "a container's own": (
        f"{SPEC}.containers=[{{securityContext: {{runAsUser: 0}}}}]",
        "runAsUser",
    ),
    "an init container's": (
        f"{SPEC}.initContainers=[{{}}, {{securityContext: {{runAsUser: 0}}}}]",
        "runAsUser",
    ),
    "inside a list's item": (f"{SPEC}.containers=[{{name: b, image: mine}}]", "containers.image"),
    "a limit of its own": (
        f"{SPEC}.containers=[{{resources: {{limits: {{cpu: 9}}}}}}]",
        "resource_limits",
    ),
    "an older field": (f"{SPEC}.serviceAccount=high", "serviceAccountName"),
    "dashes in front": ("slurm.sbatch_options.--account=rich", "account"),
    "a dash for an underscore": ("slurm.sbatch_options.time-min=99", "time_min"),
    "an abbreviation": ("slurm.sbatch_options.acc=rich", "account"),
    "Slurm's quota": ("slurm.quota.account=rich", "account"),
    "Kueue's quota": ("kubernetes.quota.queue=fast", "local_queue_name"),
    "Kueue's label": (
        "kubernetes.custom_metadata.labels={kueue.x-k8s.io/queue-name: fast}",
        "local_queue_name",
    ),
    "the pod's own label": ("kubernetes.pod_config.metadata.labels={example.com/team: b}", "team"),
    "what is locked": ("hooks=[{run: x}]", "hooks"),
}


@pytest.mark.parametrize(("flag", "setting"), CROSSINGS.values(), ids=list(CROSSINGS))
def test_a_client_cannot_get_round_it(flag, setting):
    with pytest.raises(Refusal, match=rf"has (fixed|locked) \S*{setting}, and --config changes it"):
        config_of("run: x", flag)


@pytest.mark.parametrize(
    "resources",
    [
        *("labels: {example.com/team: b}", "infra: slurm/hpc/big", "zone: big"),
        *("autostop: {hook: x}", "image_id: 'docker:mine'"),
    ],
)
def test_nor_through_its_resources(resources):
    with pytest.raises(Refusal, match="the task's resources changes it through resources"):
        config_of(f"run: x\n---\nresources: {{any_of: [{{cpus: 1}}, {{{resources}}}]}}")


@pytest.mark.parametrize(
    "text",
    [
        "config: {docker: {run_options: --init}, slurm: {quota: {account: lab}}}",
        "config: {docker: , kubernetes: {pod_config: {}}}",
        "config: {slurm: {sbatch_options: {time: 60, qos: low}}}",
        "config: {kubernetes: {pod_config: {spec: {securityContext: {fsGroup: 1}}}}}",
        "config: {kubernetes: {pod_config: {spec: {containers: [{env: [{name: A}]}]}}}}",
        "resources: {infra: aws/us-east-1/us-east-1a, labels: {example.com/team: b}}",
        "resources: {infra: aws, image_id: 'docker:mine'}",
    ],
)
def test_the_same_value_and_its_neighbours_are_free(text):
    config = config_of(text)
    assert config.docker.run_options == ["--init"]
    assert config.kubernetes.pod_config["spec"]["securityContext"]["runAsUser"] == 1000


def test_the_refusal_names_the_layer_even_if_a_later_one_hides_it():
    project = FileLayer(
        kind="project", filename=".skybus.yaml", settings={"docker": {"run_options": []}}
    )
    with pytest.raises(Refusal, match=r"the project's config \(.skybus.yaml\) changes it\."):
        config_of("config: {docker: {run_options: --init}}", layers=[project])


def test_defaults_give_way_and_a_workspace_adds_its_own():
    mine = config_of("run: x", "kubernetes.provision_timeout=9")
    assert (mine.kubernetes.provision_timeout, mine.gcp.vpc_name) == (9, "shared")
    assert mine.own() == ["config.kubernetes.provision_timeout"]
    other = config_of(workspace="other")
    assert (other.kubernetes.provision_timeout, other.gcp.vpc_name) == (5, "others")
    assert (other.gcp.enable_gvnic, other.docker.run_options) == (True, ["--init"])
    with pytest.raises(Refusal, match=r"fixed kubernetes\.provision_timeout"):
        config_of("run: x", "kubernetes.provision_timeout=9", workspace="other")


def test_whatever_is_let_through_leaves_the_pod_as_it_was_fixed():
    chance, passed = random.Random(9), 0

    def value(depth):
        keys = ["securityContext", "runAsUser", "tolerations", "containers", "other"]
        if depth and (draw := chance.random()) < 0.8:
            inner = {key: value(depth - 1) for key in chance.sample(keys, chance.randint(0, 2))}
            return inner if draw < 0.55 else [inner]
        return chance.choice([None, 0, 1000, [], [{"key": "a"}], [{"key": "b"}]])

    for _ in range(150):
        settings = {"kubernetes": {"pod_config": {"spec": value(4)}}}
        try:
            config = config_of(layers=[FileLayer(kind="user", settings=settings)])
        except Refusal:
            continue
        passed, spec = passed + 1, config.kubernetes.pod_config["spec"]
        assert (spec["securityContext"]["runAsUser"], spec["tolerations"]) == (1000, [{"key": "a"}])
        containers = spec.get("containers")
        for container in containers if isinstance(containers, list) else ():
            assert container.get("securityContext", {}).get("runAsUser", 1000) == 1000
    assert 15 < passed < 135


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("admin_polcy: a.B", "Did you mean 'admin_policy'"),
        ("sim:\n  enabled: true\n  admin_policy: a.B", "config.yaml:3: sim.admin_policy: does not"),
        ("workspaces: {a: {sim: {task_config: {}}}}", "does not belong"),
        ("admin_policy: mine", "expected a Python class or a URL"),
        ("admin_policy: ftp://user:hunter2@host", "expected an http"),
        ("admin_policy: {token: hunter2}", "give one of 'class' and 'url'"),
        ("admin_policy: {class: a.B, timeout_seconds: 60}", "less than or equal to 25"),
        ("task_config: {fixed: {gcp: {vpc_name: }}}", "list it under 'locked'"),
        ("task_config: {fixed: {gcp: {vpc: a}}}", "unknown key 'vpc'"),
        ("task_config: {locked: [docker.run_option]}", "Did you mean 'run_options'"),
        ("task_config: {locked: [kubernetes.pod_config.*]}", "no wildcard"),
        ("task_config: {defaults: {active_workspace: a}}", "each client's own choice"),
    ],
)
def test_a_mistake_in_the_file_refuses_from_the_start(tmp_path, text, cause):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(Refusal, match=cause) as caught:
        guarded_config(path).current()
    assert "hunter2" not in str(caught.value)


def test_a_policy_is_not_dropped_with_its_file(tmp_path):
    (path := tmp_path / "config.yaml").write_text("admin_policy: a.B")
    config = guarded_config(path)
    for vanish in path.unlink, path.touch:
        vanish()
        with pytest.raises(Refusal, match="missing or empty"):
            config.current()
    path.write_text("{}")
    assert config.current().admin_policy is None


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("resources: [{a: 1}, {a: 1}]", "resources: [{a: 2}, {a: 2}]", "set resources.a to 2"),
        (
            "resources: [a, b]",
            "resources: [a]",
            "changed the alternatives of resources, from 2 to 1",
        ),
        ("autostop: false", "autostop: {down: true}", "set autostop.down to true"),
        ("envs: {A: x}", "envs: {A: hunter2}", "changed envs.A"),
        ("envs: {A: x, B: x}", "envs: {A: x}", "removed envs.B"),
    ],
)
def test_the_user_is_told_what_a_policy_changed(before, after, said):
    notes = changes.describe(yaml.safe_load(before), yaml.safe_load(after))
    assert notes == [f"The admin policy {said}."]
