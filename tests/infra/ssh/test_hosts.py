"""Hosts that differ, are broken or do not answer."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.infra import scenarios
from tests.infra.scenarios import output_of, refusal, task
from tests.waiting import until

SMI = """#!/bin/sh
echo '0, GPU-aa, NVIDIA A100-SXM4-80GB, 81920'; echo '1, GPU-bb, NVIDIA L4, 23034'
"""


@contextmanager
def installed(bed, name, script):
    bed.script("on", "host3", "install", "/dev/stdin", f"/usr/local/bin/{name}", input=script)
    try:
        yield
    finally:
        bed.on("host3", f"rm /usr/local/bin/{name}")


def test_a_broken_engine_keeps_no_process_alive(bus, bed):
    bus.configure(**bed.settings(["host3"]))
    text = task(bed, resources={"image_id": "busybox:1"}, envs=bed.login())
    output_of(bus, bus.launch("a", text))
    with installed(bed, "podman", "#!/bin/sh\necho invalid internal status; exit 125"):
        bus.client.down("a", wait=False)
        until(lambda: "invalid internal status" in scenarios.reason_of(bus, "a"))
        assert "--purge" in scenarios.reason_of(bus, "a")
        assert bed.on("host3", "pgrep skybus-agent || true") == ""


def test_check_warns_that_podman_needs_lingering(bus, bed, skybus):
    bus.configure(**bed.settings(["host3"]))
    with installed(bed, "loginctl", "#!/bin/sh\necho Linger=no"):
        assert "loginctl enable-linger" in skybus("check", "ssh").out
    assert "linger" not in skybus("check", "ssh").out


def test_hardware_is_discovered(bus, bed):
    bus.configure(**bed.settings(["host3"]))
    with installed(bed, "nvidia-smi", SMI):
        [ssh] = [each for each in bus.client.check("ssh") if each.name == "ssh"]
        job = bus.launch("a", task(bed, "echo $CUDA_VISIBLE_DEVICES", resources={"gpus": "L4"}))
    assert [host.accelerators for host in ssh.hosts] == [{"A100-80GB": 1}, {"L4": 1}]
    assert ssh.hosts[0].cpus == len(os.sched_getaffinity(0))
    assert output_of(bus, job) == "1\n"


def test_a_dead_host_is_named_and_holds_up_no_other(bus, bed, skybus):
    bus.configure(**bed.settings(["host1", "host2"]))
    with bed.cut("host1"):
        assert output_of(bus, bus.launch("a", task(bed, "hostname"))) == "host2\n"
        report = until(lambda: (out := skybus("check", "ssh/lab").out) and "fails" in out and out)
        assert "it did not answer in 5 s" in report
        assert f"`ssh -F {bed.ssh_config} host1 true` must work" in report
        assert "host1: it did not answer" in refusal(bus, task(bed, num_nodes=2))
        bus.client.down("a")


def test_check_does_not_go_by_what_a_silent_host_said_before(bus, bed, skybus):
    assert "2 of 2 hosts working" in skybus("check", "ssh").out
    with bed.cut("host1"):
        assert "1 of 2 hosts working" in skybus("check", "ssh").out


def test_a_node_on_a_lost_host_is_kept_until_purged_and_then_swept(bus, bed, skybus):
    bus.configure(**bed.settings(["host3"]), sweep_seconds=1, stray_grace_seconds=0)
    bus.launch("a", task(bed))
    with bed.cut("host3"):
        bus.client.down("a", wait=False)
        until(lambda: "retrying after" in scenarios.reason_of(bus, "a"))
        skybus("down", "-y", "--purge", "a")
        assert not bus.client.status()
    bed.assert_clean()


def test_a_host_with_no_python_is_sent_one(bus, bed):
    bus.configure(**bed.settings(["host3"]))
    with bed.moved_aside("host3", "/usr/bin/python3*"):
        assert output_of(bus, bus.launch("a", task(bed, "command -v python3 || echo no"))) == "no\n"
        bus.client.down("a")


def test_a_pool_of_skypilots_is_used(bus, bed):
    home, addresses = Path.home(), bed.variables["TESTBED_SSH_HOSTS"].split()
    account = {"user": "tester", "identity_file": "~/.ssh/lab", "password": "only for sudo"}
    pools = {"theirs": {**account, "hosts": [addresses[0], {"ip": addresses[2], **account}]}}
    try:
        for folder in ".sky", ".ssh":
            (home / folder).mkdir(exist_ok=True)
        shutil.copy(bed.folder / "key", home / ".ssh/lab")
        shutil.copy(bed.folder / "known_hosts", home / ".ssh")
        (home / ".sky/ssh_node_pools.yaml").write_text(yaml.safe_dump(pools))
        job = bus.launch("a", task(bed, "hostname", resources={"infra": "ssh/theirs"}, num_nodes=2))
        assert {output_of(bus, job, rank=rank) for rank in (0, 1)} == {"host1\n", "host3\n"}
        (home / ".sky/ssh_node_pools.yaml").unlink()
        bus.client.down("a")  # It is still found.
    finally:
        shutil.rmtree(home / ".sky")
        shutil.rmtree(home / ".ssh")
