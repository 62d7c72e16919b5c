import pytest
from pydantic import ValidationError

from skybus_shared.spec import GitWorkdir, Overrides, Resources, SpecError, load_command

FILE = """
    name: old
    workdir: {url: u, ref: r}
    resources:
      infra: aws/us-east-1
      accelerators: [L4, T4]
      use_spot: true
      disk_tier: low
      ports: 22
      image_id: ami-1
"""


def test_flags_replace_the_files_settings(read):
    written = {
        "cpus": "4+",
        "memory": 16,
        "instance_type": "big",
        "disk_size": "1TB",
        "priority": 3,
        "network_tier": "best",
        "local_disk": "ssd",
        "use_spot": False,
        "ports": [80, "81-82"],
        "job_recovery": "failover",
    }
    cleared = {"disk_tier": "none", "image_id": "None"}
    workload = read(
        FILE,
        name="new",
        num_nodes="2",
        workdir=".",
        infra="gcp",
        gpus="h100:8",
        **written,
        **cleared,
    ).workload
    [task] = workload.tasks
    assert (workload.name, task.name, task.num_nodes, task.workdir) == ("new", "new", 2, ".")
    assert task.resources == [Resources(cloud="gcp", accelerators={"h100": 8}, **written)]
    assert not task.resources_ordered


def test_a_flag_reaches_every_alternative_and_leaves_the_rest(read_task):
    task = read_task(FILE, region="eu-west-1", git_ref="dev")
    assert [(r.cloud, r.region, r.accelerators) for r in task.resources] == [
        ("aws", "eu-west-1", {"L4": 1}),
        ("aws", "eu-west-1", {"T4": 1}),
    ]
    assert task.workdir == GitWorkdir(url="u", ref="dev")


def test_none_clears_the_place_and_the_gpus(read_task):
    [resources] = read_task(FILE, infra="none", gpus="none", ports=["none"]).resources
    assert resources == Resources(use_spot=True, disk_tier="low", image_id="ami-1")


def test_a_flag_replaces_a_bad_value_before_it_is_checked(read_task):
    task = read_task("num_nodes: N\nresources: {cpus: FILL-IN}", num_nodes=2, cpus=2)
    assert (task.num_nodes, task.resources[0].cpus) == (2, "2")


def test_config_flags_merge_into_the_section(read_task):
    task = read_task(
        "config: {slurm: {sbatch_options: {account: a, qos: low}}}",
        config=["slurm.sbatch_options.qos=a=b", "docker.run_options=[--ipc=host, -t]"],
    )
    assert task.config.slurm.sbatch_options == {"account": "a", "qos": "a=b"}
    assert task.config.docker.run_options == ["--ipc=host", "-t"]


def test_in_a_pipeline_the_name_is_the_whole_and_other_flags_reach_each_task(read):
    workload = read("name: a\nrun: x\n---\nname: b", name="all", env={"A": "1"}, cpus=2).workload
    assert workload.name == "all"
    found = [(task.name, task.envs, task.resources[0].cpus) for task in workload.tasks]
    assert found == [("a", {"A": "1"}, "2"), ("b", {"A": "1"}, "2")]


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ({"gpus": "H100:x"}, "--gpus: 'H100:x' is not an accelerator"),
        ({"disk_size": "big"}, "--disk-size: 'big' is not a size"),
        ({"num_nodes": "two"}, "--num-nodes: expected a whole number"),
        ({"name": "a b"}, "--name: 'a b' is not a valid name"),
        ({"infra": "nope"}, "--infra: unknown cloud 'nope'"),
        ({"infra": "aws", "zone": "z"}, "--infra: cannot be used with --zone"),
        ({"ports": ["0"]}, "--ports: '0' is not a port"),
        ({"git_ref": "main"}, "--git-ref: the workdir is not a git repository"),
        ({"workdir": ".", "git_url": "u"}, "--workdir: cannot be used with --git-url"),
        ({"env": {"1A": "x"}}, "--env: '1A' is not a variable's name"),
        ({"env": {"A": "\0"}}, "--env: found a NUL"),
        ({"config": ["docker"]}, "--config: expected KEY=VALUE"),
        ({"config": ["dokcer.run_options=x"]}, "--config: unknown key 'dokcer'"),
        ({"config": ["docker.run_options=["]}, "--config: invalid YAML"),
    ],
)
def test_a_bad_flag_is_named(refusal, flags, start):
    assert refusal("run: x", **flags).startswith(start)


def test_an_unknown_flag_is_refused():
    with pytest.raises(ValidationError, match="gpu"):
        Overrides(gpu="L4")


def test_an_inline_command_is_not_yaml():
    command = "echo '{a: b' # $X\n\t*"
    [task] = load_command(command, Overrides(git_url="u", env={"X": "1"})).workload.tasks
    assert (task.run, task.workdir, task.envs) == (command, GitWorkdir(url="u"), {"X": "1"})
    assert load_command("", Overrides()).workload.tasks[0].run is None
    with pytest.raises(SpecError, match="the command: found a NUL character or bytes"):
        load_command("echo \udcff", Overrides())
