"""What is asked of Slurm, and how an allocation waits and ends."""

import os
import re
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from skybus_provisioner.providers.protocol import (
    NodeRef,
    ProviderError,
)
from skybus_provisioner.providers.slurm.allocation import Allocation, Record
from skybus_provisioner.providers.slurm.login import Login, own_shell
from skybus_provisioner.providers.slurm.queue import USUAL_SECONDS
from skybus_shared.link import bundle
from tests.infra.scenarios import begin_launch, output_of, reason_of, refusal, task
from tests.waiting import until


def described(bed):
    return dict(re.findall(r"(\w+)=(\S*)", bed.on("login", "scontrol show job $(squeue -ho %A)")))


async def test_nothing_is_submitted_with_half_an_agent(bed):
    shell, agent = own_shell(os.environ | bed.variables), bundle.build().data

    @asynccontextmanager
    async def dying():
        async with shell() as (reader, writer):

            def write(data):
                writer.write(data[: len(data) // 2] if data == agent else data)
                if data == agent:
                    writer.write_eof()

            yield reader, SimpleNamespace(write=write)

    held = Allocation(Login(dying, str(bed.folder / "cut")), "half")
    node = NodeRef(key="half", region="hpc", zone="main")
    record = Record(nodes=[node], site="", tags={}, gives_up_at=None)
    try:
        with pytest.raises(ProviderError, match="the agent did not arrive whole"):
            await held.submit(record, ["--job-name=half"])
        assert await held.files() == []  # So the next try starts afresh.
        assert bed.on("login", "squeue --noheader") == ""
    finally:
        await held.remove()


def test_the_allocation_is_what_was_asked_for(bus, bed):
    usual = {"comment": "it's $(ours)", "time": 3}
    # The usual warning would soon be due, and might get into a job's output.
    bus.configure(**bed.settings(sbatch_options=usual, warning_seconds=1))
    wanted = {"infra": "slurm/hpc/short", "gpus": "H100:1", "cpus": 3, "memory": 2}
    config = {"slurm": {"sbatch_options": {"time": "00:04:00", "job_name": "mine"}}}
    script = "echo $(hostname) $CUDA_VISIBLE_DEVICES ${SLURM_NTASKS:-unset}"
    job = bus.launch("a", task(bed, script, resources=wanted, config=config))
    assert output_of(bus, job) == "node2 0 unset\n"
    expected = {"Partition": "short", "NumCPUs": "3", "MinMemoryNode": "2G", "JobName": "mine"}
    expected |= {"TimeLimit": "00:04:00", "TresPerNode": "gres:gpu:h100:1", "Requeue": "0"}
    assert described(bed).items() >= expected.items()
    assert bed.on("login", "squeue -ho %k") == "it's $(ours)\n"
    other = bus.launch("b", task(bed, script, resources=wanted))
    assert output_of(bus, other) == "node2 1 unset\n"


def test_one_allocation_gives_a_node_back(bus, bed, skybus):
    bus.launch("a", task(bed, num_nodes=2))
    skybus("launch", "-c", "a", "--resize", "--num-nodes", 1, "-y", "true")
    assert described(bed)["NodeList"] == "node1"
    assert output_of(bus, bus.submit("a", "hostname")) == "node1\n"


REFUSALS = {
    "an option that sbatch lacks": ({"sbatch_options": {"colour": "red"}}, "unrecognized option"),
    "an option that is ours": ({"sbatch_options": {"nodes": 2}}, "set num_nodes"),
    "a feature that no node has": ({"sbatch_options": {"constraint": "x"}}, "Invalid feature"),
    "too long for the partition": (
        {"sbatch_options": {"partition": "short", "time": 9}},
        "can never start: its time is over the partition's limit",
    ),
}


@pytest.mark.parametrize(("slurm", "cause"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_refusal_names_its_cause(bus, bed, slurm, cause):
    bus.configure(**bed.settings(), isolation={"allow": ["config.slurm.sbatch_options"]})
    assert cause in refusal(bus, task(bed, config={"slurm": slurm}))


def test_a_pending_job_says_why_is_asked_about_gently_and_starts(bus, bed):
    def calls():
        report = bed.on("login", "sdiag")
        return sum(map(int, re.findall(r"REQUEST_JOB_(?:USER_)?INFO\w* .*?count:(\d+)", report)))

    whole = {"infra": "slurm/hpc/short", "gpus": "H100:2"}
    bus.launch("first", task(bed, resources=whole))
    waiting = {name: begin_launch(bus, name, task(bed, resources=whole)) for name in "abc"}
    for name in waiting:
        until(
            lambda name=name: re.search(
                r"pending: .* \((Resources|Priority)\)", reason_of(bus, name)
            )
        )
    before, began = calls(), time.monotonic()
    until(lambda: calls() >= before + 2)
    assert calls() - before <= (time.monotonic() - began) / USUAL_SECONDS + 1
    for name in "first", "b", "c":
        bus.client.down(name)
    output_of(bus, bus.client.wait(waiting["a"]).job)


def test_a_wait_past_the_timeout_fails_with_its_reason(bus, bed):
    bus.configure(**bed.settings(provision_timeout=0, sbatch_options={"hold": True}))
    assert "JobHeldUser), past provision_timeout" in refusal(bus, task(bed))


def test_a_job_is_warned_of_the_time_limit_and_told_of_its_end(bus, bed):
    script = "trap 'echo checkpoint' USR1; echo set; while :; do sleep 0.1; done"
    bus.configure(**bed.settings(warning_seconds=1))
    job = bus.launch("a", task(bed, script, config={"slurm": {"sbatch_options": {"time": 1}}}))
    until(lambda: b"set" in bus.output(job))
    ended, output = bus.finish(job)
    assert re.search(rb"reaches its Slurm time limit in \d+ s\n", output)
    assert b"checkpoint" in output
    assert "time limit" in ended.reason
    assert ended.status.startswith("FAILED")
    until(lambda: "reached its time limit" in reason_of(bus, "a"))


def test_an_allocation_that_someone_cancels_says_so(bus, bed):
    job = bus.launch("a", task(bed, "echo on; sleep 9999"))
    until(lambda: bus.output(job))
    bed.ssh("login", "scancel --me")
    assert "was cancelled" in bus.finish(job)[0].reason
