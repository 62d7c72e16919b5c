"""What Slurm's commands print and are given, also at sites that differ from the testbed."""

import pytest

from skybus_provisioner.providers.protocol import (
    CLUSTER_TAG,
    NoCapacity,
    NodeRef,
    NodeRequest,
    ProviderError,
    QuotaExceeded,
    Rejected,
    Throttled,
)
from skybus_provisioner.providers.remote import survey
from skybus_provisioner.providers.slurm import inventory, queue, sbatch, states
from skybus_provisioner.providers.slurm.allocation import Files, Record
from skybus_provisioner.providers.slurm.queue import Job
from skybus_provisioner.providers.slurm.settings import Policy
from skybus_shared.contracts.placement import Abilities, Machine, ProviderStatus
from skybus_shared.spec import TaskConfig
from tests.optimizer.markets import market_of, plan

SINFO = """
c1|cpu*|up|idle|0/64/0/64|257000|0|(null)|gpu:0|
g1|gpu|up|mixed|8/56/0/64|515000|64000|gpu:nvidia_a100_80gb:4(S:0-1),shard:8|gpu:nvidia_a100_80gb:3(IDX:0,2-3)|
g2|gpu|up|drained|0/0/64/64|515000|0|gpu:nvidia_a100_80gb:4(S:0-1)|gpu:nvidia_a100_80gb:0(IDX:N/A)|
g3|old|up|idle~|0/32/0/32|128000|0|gpu:2|gpu:(null):0(IDX:N/A)|
g4|closed|down|idle|0/32/0/32|128000|0|gpu:h100:8|gpu:h100:0|
"""
PLACES = {
    "the default partition": ("resources: {}", {}, "cpu"),
    "a named one": ("resources: {infra: slurm/hpc/gpu}", {}, "gpu"),
    "the task's for CPUs": ("config: {slurm: {cpu_partition: old}}", {}, "old"),
    "the settings' for CPUs": ("resources: {}", {"cpu_partition": "old"}, "old"),
    "a typed GRES": ("resources: {gpus: 'A100-80GB:4'}", {}, "gpu"),
    "a GRES with no type": ("resources: {gpus: 'GPU:2'}", {}, "old"),
    "one that is named": ("resources: {gpus: V100}", {"gpu_partition_map": {"V100": "old"}}, "old"),
    "a partition that is down": ("resources: {gpus: H100}", {}, None),
    "more nodes than there are": ("num_nodes: 3\nresources: {gpus: A100-80GB}", {}, None),
}


@pytest.mark.parametrize(("text", "settings", "partition"), PLACES.values(), ids=list(PLACES))
def test_which_partition_a_task_gets(text, settings, partition):
    hosts = inventory.parse(SINFO).hosts("hpc", Policy(**settings))
    abilities = Abilities(queues=True, spreads=True)
    status = ProviderStatus(name="slurm", enabled=True, detail="", hosts=hosts, abilities=abilities)
    choice = plan(market_of([status]), text, clouds=None).tasks[0].choice
    assert (choice and choice.zone) == partition


def test_what_is_free():
    hosts = inventory.parse(SINFO).hosts("hpc", Policy())
    assert [(h.free_cpus, h.free_gpus) for h in hosts] == [(64, 0), (56, 1), (0, 0), (32, 2)]


def test_a_large_busy_cluster_is_told_of_in_few_words():
    lines = (f"n{n}|p*|up|mixed|0/{n % 65}/0/64|512000|{n * 97}|(null)|gpu:0|" for n in range(5000))
    hosts = inventory.parse("\n".join(lines)).hosts("hpc", Policy())
    told = survey.status_of("slurm", "cluster", [], hosts, Abilities()).hosts
    assert len(told) <= 25
    assert sum(host.count for host in told) == 5000
    assert 0 < sum(h.free_cpus * h.count for h in told) <= sum(h.free_cpus * h.count for h in hosts)


def test_the_arguments_of_sbatch():
    gpus = {"accelerators": {"A100": 2}, "instance_type": "gpu:a100"}
    own = {"sbatch_options": {"gres": "lscratch:9", "exclusive": False}, "quota": {"queue": "low"}}
    request = NodeRequest(
        key="k",
        index=0,
        machine=Machine(cloud="slurm", zone="gpu", cpus=1.5, memory=0, **gpus),
        tags={CLUSTER_TAG: "dev"},
        config=TaskConfig.model_validate({"slurm": own}),
    )
    usual = {"exclusive": True, "contiguous": True, "exclude": "g9"}
    assert sorted(sbatch.arguments(request, 2, ["g1"], usual, 90)) == [
        *("--contiguous", "--cpus-per-task=2", "--exclude=g1,g9", "--gres=gpu:a100:2,lscratch:9"),
        *("--job-name=skybus-dev", "--no-requeue", "--nodes=2", "--ntasks-per-node=1"),
        *("--partition=gpu", "--qos=low", "--signal=B:USR1@90"),
    ]


@pytest.mark.parametrize(
    "options",
    [{"N": 2}, {"wrap": "x"}, {"mem": 1}, {"gres": "tmp:1,gpu:2"}, {"comment": "a\nb"}, {"a b": 1}],
)
def test_an_option_that_would_break_the_allocation_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sbatch.checked(options)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("Requested node configuration is not available", NoCapacity),
        ("Job violates accounting/QOS policy (job submit limit)", QuotaExceeded),
        ("Invalid account or account/partition combination specified", Rejected),
        ("Unable to contact slurm controller (connect failure)", Rejected),
        ("Resource temporarily unavailable", Throttled),
        ("Socket timed out on send/recv operation", ProviderError),
    ],
)
def test_what_a_refusal_means(words, kind):
    error = sbatch.refusal(f"sbatch: error: Batch job submission failed: {words}\n")
    assert (type(error), str(error)) == (kind, f"sbatch: {words}")


def test_jobs_are_known_by_their_folders():
    listing = """
job|7|PENDING|100|N/A|N/A|1:00|/h/.skybus-slurm/a|ReqNodeNotAvail, UnavailableNodes:g[1-2]
job|8|RUNNING|100|101|99999|UNLIMITED|/h/.skybus-slurm/b|None
"""
    assert queue.parse(listing) == {
        "a": Job("7", "PENDING", "ReqNodeNotAvail, UnavailableNodes:g[1-2]", 100),
        "b": Job("8", "RUNNING", "None", 100, 101),
    }


READY = {"ready": '{"host": "g1", "address": "g1", "gpus": "2,3"}'}
OOM = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0"
STATES = {  # The job, the node's files and last words; a wait, or a fault of this kind.
    "in line": (
        Job("7", "PENDING", "Priority"),
        {},
        "",
        None,
        "other jobs are ahead of it (Priority)",
    ),
    "at a limit": (
        Job("7", "PENDING", "QOSMaxGRESPerUser"),
        {},
        "",
        None,
        "a limit of the account",
    ),
    "over a limit": (Job("7", "PENDING", "QOSMaxGRESPerJob"), {}, "", "quota", "can never start"),
    "a new reason": (Job("7", "PENDING", "Novel"), {}, "", None, "is pending: Novel"),
    "booting": (Job("7", "CONFIGURING"), {}, "", None, "is configuring"),
    "silent": (Job("7", "RUNNING", starts_at=1), {}, "", "failure", "has not reported"),
    "preempted": (Job("7", "PREEMPTED"), READY, "", "failure", "Slurm job 7 was preempted"),
    "a lost node": (Job("7", "NODE_FAIL"), READY, "", "failure", "lost a node"),
    "killed for memory": (
        Job("7", "RUNNING"),
        READY | {"exit": "1"},
        OOM,
        "failure",
        "out of memory",
    ),
    "forgotten by Slurm": (
        None,
        READY,
        "CANCELLED AT 9 DUE TO TIME LIMIT",
        "failure",
        "time limit",
    ),
}


@pytest.mark.parametrize(
    ("job", "marks", "said", "kind", "words"), STATES.values(), ids=list(STATES)
)
def test_the_true_reason_is_told(job, marks, said, kind, words):
    record = Record(nodes=[NodeRef(key="k")], site="", tags={}, gives_up_at=None)
    instance = states.instance_of(Files(record, "/h/a", 0, "7", said, marks), job, now=1000)
    assert (instance.fault and instance.fault.kind) == kind
    assert words in (instance.waiting or instance.fault.reason)
