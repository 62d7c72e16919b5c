"""A bad file gets its line, the cause and a suggestion."""

import pytest

from skybus_shared.spec import Fault, SpecError, load

# The file, the line at fault, and words that the message must have.
BAD = {
    "empty": ("# nothing\n", 1, "the file is empty"),
    "a script": ("echo hello", 1, "found plain text"),
    "a list": ("- run: x", 1, "found a list"),
    "blank unknown key": ("run: x\nsetpu:", 2, "Did you mean 'setup'?"),
    "wrong case": ("Run: x", 1, "Did you mean 'run'?"),
    "another tool's word": ("command: x", 1, "Did you mean 'run'?"),
    "too far out": ("run: x\ncpus: 4", 2, "It belongs under resources."),
    "too far in": ("resources:\n  num_nodes: 2", 2, "It belongs at the top level."),
    "deep in a section": ("service:\n  min_replicas: 2", 2, "under service.replica_policy"),
    "in a bucket": ("file_mounts:\n  /d:\n    name: b\n    mod: COPY", 4, "Did you mean 'mode'?"),
    "in an entry": ("resources:\n  any_of:\n  - cpus: 1\n  - infar: aws", 4, "mean 'infra'?"),
    "in a hook": ("config:\n  hooks:\n  - run: x\n    event: stop", 4, "Did you mean 'events'?"),
    "like nothing": ("pool:\n  zzz: 1", 2, "The keys here are workers, min_workers"),
    "a derived field": ("resources_ordered: true", 1, "unknown key 'resources_ordered'"),
    "twice": ("run: a\nname: b\nrun: c", 3, "duplicate key 'run'. It is also on line 1"),
    "twice, nested": ("envs:\n  A: 1\n  'A': 2", 3, "duplicate key 'A'"),
    "tab": ("resources:\n\tcpus: 4", 2, "not tabs"),
    "code fence": ("```yaml\nrun: x\n```", 1, "Remove the ``` lines"),
    "no-break space": ("name:\xa0a\nrun: x", 2, "Line 1 has a no-break space"),
    "no-break space further up": ("name:\xa0a\n\nrun: x", 3, "Line 1 has a no-break space"),
    "tag that is not UTF-8": ("run: !%C0%80 x", None, "tags"),
    "absurd size": ("resources:\n  disk_size: 999999999999PB", 2, "too large"),
    "colon in a command": ("name: a\nrun: echo note: done", 2, "needs quotes or a '|' block"),
    "unclosed quote": ('name: a\nrun: "echo\n\n\n', 2, "Close the quote"),
    "unclosed bracket": ("resources:\n  ports: [1, 2\nrun: x\n", 2, "Close the bracket"),
    "script not indented": ("run: |\n  a\nb\nname: x\n", 3, "indent every line"),
    "control character": ("name: é\n\nrun: \x1b[0m", 3, "control character"),
    "NUL": ('run: "a\\0"', 1, "NUL"),
    "Python tag": ("run: !!python/name:os.getcwd ''", 1, "tags"),
    "template": ("run: x\nname: {{ name }}", 2, "template placeholders"),
    "merging text": ("envs:\n  <<: x", 2, "merges maps only"),
    "run as a list": ("run:\n  - a\n  - b", 1, "use a '|' block"),
    "no space after colon": ("resources:\n  cpus:4", 1, "expected a map"),
    "name": ("name: my task", 1, "not a valid name"),
    "no nodes": ("num_nodes: 0", 1, "num_nodes: must be greater than or equal to 1"),
    "variable as a count": ("envs: {N: 2}\nnum_nodes: $N", 2, "No variable"),
    "env with no value": ("envs:\n  A: 1\n  B:", 3, "Pass --env B=VALUE"),
    "env name": ("envs:\n  MY-VAR: 1", 2, "'MY-VAR' is not a variable's name"),
    "envs as a list": ("envs:\n  - A=1", 1, "Write 'NAME: value'"),
    "cloud": ("resources:\n  infra: awss/us-east-1", 2, "Did you mean 'aws'?"),
    "storage as a cloud": ("resources:\n  cloud: cloudflare", 2, "storage only"),
    "infra and region": ("resources:\n  infra: aws\n  region: x", 2, "with 'region'"),
    "infra too long": ("resources:\n  infra: aws/a/b/c", 2, "too many parts"),
    "both GPU keys": ("resources:\n  accelerators: L4\n  gpus: T4", 3, "another name"),
    "GPU count": ("resources:\n  gpus:\n  - L4\n  - T4:two", 4, "'T4:two' is not an accelerator"),
    "GPU count alone": ("resources:\n  gpus: 8", 2, "H100:8"),
    "GPUs with commas": ("resources:\n  gpus: A100,L4", 2, "names several"),
    "CPUs": ("resources:\n  cpus: 0", 2, "not a number of CPUs"),
    "decimal comma": ("resources:\n  memory: 1,5TB", 2, "not an amount of memory"),
    "no memory": ("resources:\n  infra: aws\n  memory: 0", 3, "only on Slurm"),
    "port": ("resources:\n  ports: 90-80", 2, "not a port"),
    "tier": ("resources:\n  disk_tier: hihg", 2, "Did you mean 'high'?"),
    "price": ("resources:\n  max_hourly_cost: nan", 2, "max_hourly_cost"),
    "priority": ("resources:\n  priority: 1001", 2, "1000"),
    "autostop": ("resources:\n  autostop: soon", 2, "not a duration"),
    "both lists": ("resources:\n  any_of: [{}]\n  ordered: [{}]", 3, "cannot be combined"),
    "two orders": ("resources:\n  gpus: {L4, T4}\n  ordered: [{}]", 2, "with 'ordered'"),
    "order in a set": ("resources:\n  gpus: [L4, T4]\n  any_of: [{}]", 2, "with 'any_of'"),
    "entries with no dash": ("resources:\n  any_of:\n    infra: aws", 2, "with a dash"),
    "two recoveries": (
        "resources:\n  any_of: [{job_recovery: failover}, {job_recovery: eager_next_region}]",
        2,
        "differs",
    ),
    "git with no URL": ("workdir:\n  ref: main", 1, "'url' is required"),
    "mount to a URL": ("file_mounts:\n  s3://b: .", 2, "a path on the node"),
    "mount to a slash": ("file_mounts:\n  /data/: .", 2, "end with a slash"),
    "mount of nothing": ("file_mounts:\n  /data:", 2, "found an empty value"),
    "mount over workdir": ("workdir: .\nfile_mounts:\n  ~/sky_workdir: x", 3, "workdir goes"),
    "nameless upload": ("file_mounts:\n  /d:\n    source: ./x", 2, "needs a 'name'"),
    "mounts that collide": ("envs: {A: a}\nfile_mounts:\n  /a: x\n  /$A: y", 4, "duplicate"),
    "relative volume": ("volumes:\n  data: v", 2, "must be absolute, or under ~"),
    "empty volume": ("volumes:\n  /data: {size: 0}", 2, "must be at least 1 GB"),
    "one writer": (
        "num_nodes: 2\nvolumes:\n  /d: {size: 1, config: {access_mode: ReadWriteOnce}}",
        3,
        "only one node",
    ),
    "host path": ("resources: {infra: aws}\nvolumes:\n  /d: {host_path: /x}", 3, "only on Slurm"),
    "long hook": (f"config:\n  hooks:\n  - run: {'x' * 16385}", 3, "over 16 KiB"),
    "many hooks": (f"config:\n  hooks: [{'{run: x}, ' * 33}]", 2, "32"),
    "service and pool": ("service: {}\npool: {}", 2, "cannot be used with 'service'"),
    "probe path": ("service:\n  readiness_probe: health", 2, "slash"),
    "probe body": ("service:\n  readiness_probe:\n    path: /\n    post_data: '{'", 4, "JSON"),
    "count and policy": ("service:\n  replicas: 1\n  replica_policy: {min_replicas: 1}", 2, "Keep"),
    "target with no limit": (
        "service:\n  replica_policy:\n    min_replicas: 1\n    target_qps_per_replica: 2",
        4,
        "needs 'max_replicas'",
    ),
    "limits crossed": ("service:\n  replica_policy: {min_replicas: 2, max_replicas: 1}", 2, "less"),
    "balancing": ("service:\n  load_balancing_policy: instance_aware_least_load", 2, "each other"),
    "half of TLS": ("service:\n  tls:\n    keyfile: k", 2, "'certfile' is required"),
    "pool delay": ("pool:\n  workers: 1\n  upscale_delay_seconds: 5", 3, "needs 'max_workers'"),
    "pool limits": ("pool:\n  min_workers: 3\n  max_workers: 2", 3, "less than"),
    "header alone": ("name: g\nexecution: parallel\nrun: x", 1, "no task follows"),
    "execution": ("name: g\nexecution: paralel\n---\nrun: x", 2, "Did you mean 'parallel'?"),
    "nameless group": ("execution: parallel\n---\nname: a", 1, "needs a name"),
    "same names": ("name: g\nexecution: parallel\n---\nname: a\n---\nname: a", 6, "of its own"),
    "dot in a host name": ("name: g\nexecution: parallel\n---\nname: a.b", 4, "host name"),
    "unknown primary": (
        "name: g\nexecution: parallel\nprimary_tasks: [trian]\n---\nname: train",
        3,
        "Did you mean 'train'?",
    ),
    "group key in a pipeline": ("name: p\nprimary_tasks: [a]\n---\nname: a", 2, "only a job group"),
    "in a later task": ("name: p\n---\nrun: a\n---\nrnu: b", 5, "unknown key 'rnu'"),
}


@pytest.mark.parametrize(("text", "line", "words"), BAD.values(), ids=list(BAD))
def test_a_mistake_is_reported_once_at_its_line(text, line, words):
    with pytest.raises(SpecError) as caught:
        load(text)
    [problem] = caught.value.problems
    assert problem.line == line
    assert words in str(caught.value)


def test_every_problem_is_listed_in_the_files_order():
    with pytest.raises(SpecError) as caught:
        load("resource: {}\nenvs:\n  A:\n", filename="task.yaml")
    assert caught.value.problems[0] == Fault(
        message="unknown key 'resource'",
        line=1,
        column=1,
        key="resource",
        suggestion="Did you mean 'resources'?",
    )
    assert str(caught.value).splitlines() == [
        "task.yaml:1: unknown key 'resource'. Did you mean 'resources'?",
        "task.yaml:3: envs.A has no value. Pass --env A=VALUE, or write '' for an empty one.",
    ]


def test_a_file_of_mistakes_gets_a_short_answer():
    with pytest.raises(SpecError) as caught:
        load("".join(f"{'k' * 500}{index}: 1\n" for index in range(1000)))
    assert len(caught.value.problems) == 20
    assert len(str(caught.value)) < 10_000


def test_bytes_that_are_not_text_are_refused():
    with pytest.raises(SpecError, match="line 2: the file is not valid UTF-8"):
        load(b"run: a\nsetup: \x81\xff")
