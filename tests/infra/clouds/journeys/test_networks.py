"""Who can reach a machine, and how."""

import socket
from contextlib import suppress
from datetime import timedelta

from tests.infra.beds import run
from tests.infra.clouds.journeys.steps import configure, task, the_machine
from tests.infra.clouds.vms import Rule
from tests.infra.scenarios import fetch, output_of, reason_of
from tests.waiting import until

LONG_AGO = timedelta(hours=1)


def is_open(address, port):
    with suppress(OSError), socket.create_connection((address, port), timeout=0.3):
        return True
    return False


def test_nodes_reach_each_other_and_only_ssh_and_ports_are_open(cloud, bus, skybus):
    script = """
        for port in 8123 3389; do python3 -m http.server $port >/dev/null 2>&1 & done
        for ip in $SKYBUS_NODE_IPS; do until curl -so /dev/null $ip:3389; do sleep 0.1; done; done
        echo met; sleep 999"""
    job = bus.launch(
        "pair",
        "num_nodes: 2\n" + task(cloud, "", "cpus: 2, ports: 8123").replace("''", f"|{script}"),
    )
    until(lambda: bus.output(job).count(b"met") == 2)
    endpoint = skybus("status", "pair", "--endpoint", 8123).out.strip()
    assert until(lambda: fetch(f"http://{endpoint}/"))
    head, worker = (cloud.double.vms.owner_of(n.address) for n in bus.client.cluster("pair").nodes)
    assert endpoint == f"{head.public_address}:8123"
    reached = [
        (vm, port)
        for vm in (head, worker)
        for port in (22, 8123, 3389)
        if is_open(vm.public_address, port)
    ]
    assert reached == [(head, 22), (head, 8123), (worker, 22)]
    hop = f"ssh {worker.private_address} hostname -I"
    assert worker.private_address in skybus("ssh", "pair", hop).out


def test_a_private_subnet_is_reached_through_a_jump_host(cloud, bus, accounts, tmp_path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    jump = cloud.double.vms.create("jump")
    try:
        jump.admit([Rule("0.0.0.0/0", "tcp", 22, 22)])
        jump.power_on()
        key = (tmp_path / "key.pub").read_text()
        jump.run(
            f"useradd -m -p '*' hop && mkdir ~hop/.ssh && echo '{key}' >~hop/.ssh/authorized_keys"
        )
        (tmp_path / "config").write_text(f"IdentityFile {tmp_path}/key")
        way = {"jump_host": f"hop@{jump.public_address}", "ssh_config": str(tmp_path / "config")}
        configure(bus, accounts, use_internal_ips=True, accept_new_host_keys=True, **way)
        assert output_of(bus, bus.launch("inside", task(cloud, "echo in"))) == "in\n"
        assert cloud.double.vm(the_machine(cloud)).public_address is None
        bus.client.down("inside")
    finally:
        jump.destroy()


def test_a_host_with_another_key_is_given_no_link(bus, aws):
    bus.launch("dev", task(aws, ""))
    vm = aws.double.vm(the_machine(aws))
    aws.double.instances[the_machine(aws)].launched_at -= LONG_AGO
    vm.run("sed -i /skybus_host_key/d /etc/ssh/sshd_config; kill -HUP $(cat /run/sshd.pid)")
    bus.kill("provisioner")
    bus.start("provisioner")
    until(lambda: "not the one that its boot script has" in reason_of(bus, "dev"))
    assert bus.client.cluster("dev").status == "UNREACHABLE"
