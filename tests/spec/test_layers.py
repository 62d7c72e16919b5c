"""A task's `config` as its layers make it."""

import pytest
import yaml

from skybus_shared.spec import (
    FileLayer,
    Overrides,
    SpecError,
    describe,
    load,
    load_layer,
    load_workspace,
)
from skybus_shared.spec.layers import merged, origins


def layer(kind, text):
    return FileLayer(kind=kind, filename=f"{kind}.yaml", settings=yaml.safe_load(text))


def pod(spec):
    return yaml.safe_load(f"kubernetes: {{pod_config: {{spec: {spec}}}}}")


MERGES = {
    "maps, key by key": (
        "{nodeSelector: {a: 1, b: 1}}",
        "{nodeSelector: {b: 2}}",
        "{nodeSelector: {a: 1, b: 2}}",
    ),
    "a null clears": ("{nodeSelector: {a: 1}}", "{nodeSelector: null}", "{nodeSelector: null}"),
    "a list with no key grows, without repeats": (
        "{tolerations: [{key: a}]}",
        "{tolerations: [{key: b}, {key: a}]}",
        "{tolerations: [{key: a}, {key: b}]}",
    ),
    "pull secrets are replaced": (
        "{imagePullSecrets: [{name: a}]}",
        "{imagePullSecrets: []}",
        "{imagePullSecrets: []}",
    ),
    "the task's container, by any of its names": (
        "{containers: [{args: [a], env: [{name: A, value: x}, {name: B, value: x}]}]}",
        "{containers: [{name: ray-node, args: [b], env: [{name: B, valueFrom: z}]}]}",
        "{containers: [{name: ray-node, args: [b], "
        "env: [{name: A, value: x}, {name: B, valueFrom: z}]}]}",
    ),
    "a sidecar is added": (
        "{containers: [{image: a}]}",
        "{containers: [{name: b}]}",
        "{containers: [{image: a}, {name: b}]}",
    ),
    "mounts go by their path": (
        "{containers: [{volumeMounts: [{name: a, mountPath: /a}]}]}",
        "{containers: [{volumeMounts: [{mountPath: /a, readOnly: true}]}]}",
        "{containers: [{volumeMounts: [{name: a, mountPath: /a, readOnly: true}]}]}",
    ),
    "a volume keeps one source": (
        "{volumes: [{name: a, nfs: x}]}",
        "{volumes: [{name: a, csi: z}]}",
        "{volumes: [{name: a, csi: z}]}",
    ),
}


@pytest.mark.parametrize(("base", "over", "result"), MERGES.values(), ids=list(MERGES))
def test_merging_a_pod(base, over, result):
    below, above = pod(base), pod(over)
    assert merged(below, above) == pod(result)
    assert (below, above) == (pod(base), pod(over))


def test_each_layer_beats_those_before_it_in_every_task():
    def options(*names):
        return f"slurm: {{sbatch_options: {{{', '.join(f'{key}: {names[0]}' for key in names)}}}}}"

    files = [
        layer("flag", options("file", "flag")),
        layer("project", options("project", "task", "file", "flag")),
        layer("user", options("user", "project", "task", "file", "flag")),
    ]
    text = f"config: {{{options('task', 'file', 'flag')}}}\n---\nrun: x"
    loaded = load(text, Overrides(config=["slurm.sbatch_options.flag=flag"]), layers=files)
    first, second = (task.config.slurm.sbatch_options for task in loaded.workload.tasks)
    assert first == {name: name for name in ("user", "project", "task", "file", "flag")}
    assert second == first | {"task": "project"}
    givers = {
        path[-1]: [each.kind for each in by] for path, by in origins(loaded.layers[0]).items()
    }
    assert givers == {key: [key] for key in first} | {"file": ["flag"]}


def test_lists_are_replaced_and_only_a_blank_setting_clears():
    files = [layer("user", "{docker: {run_options: [-a]}, gcp: {vpc_name: v}, hooks: [{run: x}]}")]

    def config(text, *flags):
        return load(text, Overrides(config=list(flags)), layers=files).workload.tasks[0].config

    assert config("config: {docker: {run_options: -b}}").docker.run_options == ["-b"]
    assert config("config: {gcp: }").gcp.vpc_name == "v"
    assert config("config: {gcp: {vpc_name: }}").gcp.vpc_name is None
    cleared = config("run: x", "gcp=", "hooks=")
    assert (cleared.gcp, cleared.hooks, cleared.docker.run_options) == (None, [], ["-a"])


def test_a_joined_list_comes_from_every_layer_that_added_to_it():
    files = [
        FileLayer(kind=k, settings=pod(f"{{tolerations: [{k}]}}")) for k in ("user", "project")
    ]
    [layers] = load("run: x", layers=files).layers
    assert [[each.kind for each in by] for by in origins(layers).values()] == [["user", "project"]]


def test_only_a_tasks_own_settings_deserve_warnings():
    files = [layer("user", "{docker: {run_options: [-a]}, gcp: {vpc_name: v}}")]
    workload = load("config: {gcp: {vpc_name: w}}", layers=files).workload
    assert workload.tasks[0].config.own() == ["config.gcp.vpc_name"]
    assert "inherited" not in str(describe(workload))
    with pytest.raises(SpecError, match="unknown key 'inherited'"):
        load("config: {inherited: [gcp.vpc_name]}")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"admin_policy": None}, "unknown key 'admin_policy'"),
        ({"kubernetes": {"provision_timeout": "soon"}}, "expected a whole number"),
        ({"docker": {"run_options": ["\0"]}}, "NUL"),
        ({"kubernetes": {"pod_config": nested(100)}}, "nested more than 64"),
    ],
)
def test_a_layer_from_a_client_is_checked_again(settings, cause):
    with pytest.raises(SpecError, match=rf"the project's config \(p.yaml\): .*{cause}"):
        load("run: x", layers=[FileLayer(kind="project", filename="p.yaml", settings=settings)])


def test_a_file_that_others_read_too_gives_only_what_a_task_may_set():
    text = (
        b"docker: {run_options: 010}\nadmin_policy: a.B\nkubernetes: {pod_confg: 1, kueue: {a: b}}"
    )
    settings, [warning] = load_layer(text, filename="c.yaml", has_more=True)
    assert settings == {"docker": {"run_options": ["010"]}, "kubernetes": {"kueue": {"a": "b"}}}
    assert warning.startswith("c.yaml:2: ignoring admin_policy, kubernetes.pod_confg.")
    assert "Did you mean 'pod_config'?" in warning
    with pytest.raises(SpecError, match=r"c.yaml:2: unknown key 'admin_policy'"):
        load_layer(text, filename="c.yaml", has_more=False)
    with pytest.raises(SpecError, match=r"c.yaml:1: gcp.enable_gvnic: expected true or false"):
        load_layer(b"gcp: {enable_gvnic: 7}", filename="c.yaml", has_more=True)
    assert load_workspace(text + b"\nactive_workspace: 2030", filename="c.yaml") == "2030"
