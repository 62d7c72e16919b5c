"""Clusters as they differ: their nodes, folders, accounts and logins."""

import os
import shutil
from pathlib import Path

import pytest

from skybus_provisioner.providers.contract import Bench
from skybus_provisioner.providers.protocol import (
    ON_OWN_HOST,
    ProviderContext,
)
from skybus_provisioner.providers.slurm import SlurmProvider
from skybus_provisioner.providers.slurm.settings import SlurmSettings
from skybus_shared.contracts.placement import Machine
from tests.infra import scenarios
from tests.infra.scenarios import output_of, refusal, task
from tests.waiting import until


def test_a_node_with_no_python_is_sent_one(bus, bed):
    with bed.moved_aside("node2", "/usr/bin/python3*"):
        job = bus.launch("a", task(bed, "command -v python3 || echo no", num_nodes=2))
        assert output_of(bus, job, rank=1) == "no\n"
        bus.client.down("a")


def test_a_workdir_that_the_nodes_lack_is_named(bus, bed):
    bus.configure(**bed.settings(workdir="/tmp/skybus-unshared"))
    assert "Do its nodes see /tmp/skybus-unshared/" in refusal(bus, task(bed))


def test_a_cluster_belongs_to_a_workspace_and_maps_users_to_their_accounts(bus, bed):
    bus.configure(**bed.settings(workspace="other", users={"ann": "anna", "bob": "bert"}))
    ann, eve = (bus.user(name, workspaces=["other"]) for name in ("ann", "eve"))
    for outsider in eve, bus.user("bob"):
        scenarios.assert_shut_out(outsider, bed)
    assert scenarios.run_as(ann, bed, "id -un", "a") == "anna\n"
    assert bed.on("login", "squeue -ho %u") == "anna\n"
    bus.configure(**bed.settings(workspace="other"))  # Her allocation is still ended as hers.
    assert scenarios.run_as(eve, bed, "id -un", "b") == "tester\n"
    ann.client.down("a", wait=False)
    eve.client.down("b")
    until(lambda: not ann.client.status())


def test_a_compute_node_that_is_the_servers_own_host_runs_no_task(bed, tmp_path):
    settings = SlurmSettings(**bed.settings()["slurm"])
    context = ProviderContext(settings, {}, tmp_path, spares_own_host=True)
    machine = Machine(cloud="slurm", region="hpc", zone="short", cpus=1, memory=1)
    bench = Bench(lambda: SlurmProvider(context), machine)
    # The hosts run on this machine's kernel, so its name is all that they lack to be it.
    bed.on("node2", f"hostname {os.uname().nodename}")
    try:
        request = bench.request()
        bench.call(lambda provider: provider.launch(request))
        assert ON_OWN_HOST in until(lambda: bench.find(request).fault).reason
    finally:
        bed.on("node2", "hostname node2")
        bench.remove_all()


def test_a_cluster_of_skypilots_is_used(bus, bed):
    folder, address = Path.home() / ".slurm", bed.variables["TESTBED_SLURM_LOGIN"]
    shared = Path(bed.ssh_config).read_text().partition("Host *")[2]
    try:
        folder.mkdir()
        (folder / "config").write_text(f"Host theirs\n  HostName {address}{shared}")
        job = bus.launch("a", task(bed, "hostname", resources={"infra": "slurm/theirs"}))
        assert output_of(bus, job) == "node1\n"
        bus.client.down("a")
    finally:
        shutil.rmtree(folder)


def test_check_says_what_is_wrong_with_each_cluster(bus, bed, skybus):
    settings = bed.settings()
    settings["slurm"]["clusters"]["away"] = {"ssh_config": bed.ssh_config, "login": "login:9"}
    bus.configure(**settings)
    [slurm] = skybus.json("check", "slurm")
    parts = {part["region"]: (part["works"], part["detail"]) for part in slurm["parts"]}
    assert parts == {
        "hpc": (True, "2 nodes; partitions that are up: main (default), short"),
        "away": (False, "no connection: Connection refused"),
    }
    skybus("check", "slurm/away", code=1)


@pytest.mark.parametrize("image", [None, "docker:busybox:1"])
def test_a_hosts_folder_is_read_only_unless_the_task_says_otherwise(bus, bed, image):
    bus.configure(**bed.settings(), isolation={"allow": ["volumes.host_path=$HOME/sets.*"]})
    folder = bed.ssh("login", "cd && mktemp -d sets.XXXX").strip()
    bed.ssh("login", f"cd {folder} && mkdir in out && echo theirs >in/f")
    mounts = {
        "/in": {"host_path": f"$HOME/{folder}/in"},
        "/out": {"host_path": f"$HOME/{folder}/out", "mode": "rw"},
    }
    script = "cp /in/f /out/g && ! touch /in/h 2>/dev/null"
    keys = {"resources": {"image_id": image}, "envs": bed.login()} if image else {}
    output_of(bus, bus.launch("a", task(bed, script, volumes=mounts, **keys)))
    bus.client.down("a")
    left = bed.ssh("login", f"cd {folder} && grep -r . . | sort && rm -r ~/{folder}")
    assert left == "./in/f:theirs\n./out/g:theirs\n"
