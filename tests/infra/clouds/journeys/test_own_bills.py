"""Machines that stop or delete themselves while the server is away."""

from skybus import Autostop, Task
from skybus_provisioner.providers.contract import Bench
from tests.client.shell import read_until
from tests.infra.clouds.journeys.steps import configure, task, the_machine
from tests.infra.scenarios import output_of
from tests.waiting import until


def leave_to_itself(bus, skybus, cluster, vm):
    """The server dies with autodown due, which an open session has held off until then."""
    with skybus.start("ssh", cluster, "echo in; cat") as session:
        read_until(session.stdout, b"in")
        bus.client.autostop(cluster, Autostop(0, down=True))
        until(lambda: vm.run("grep -o idle_seconds ~ubuntu/.skybus-agent/standing.json || true"))
        bus.kill("provisioner")


def test_a_node_that_ends_its_own_bill_keeps_the_outcome(cloud, bus, accounts, skybus):
    cloud.allow("`instance_profile`" if cloud.name == "aws" else "`service_account`")
    identity = {"instance_profile" if cloud.name == "aws" else "service_account": "default"}
    bus.configure(
        **{
            name: each.section(**identity if each is cloud else {})
            for name, each in accounts.items()
        }
    )
    script = "echo on; until [ -e /tmp/go ]; do sleep 0.05; done; echo last words; exit 3"
    job = bus.client.launch(Task.from_yaml(task(cloud, script)), "owing", down=True).job
    owing = the_machine(cloud)
    until(lambda: b"on" in bus.output(job))
    output_of(bus, bus.launch("idle", task(cloud, "true")))
    [idle] = cloud.machines().keys() - {owing}
    leave_to_itself(bus, skybus, "idle", cloud.double.vm(idle))
    cloud.double.vm(owing).run("touch /tmp/go")
    until(lambda: cloud.machines() == {owing: "stopped"})
    bus.start("provisioner")
    ended, output = bus.finish(job)
    assert (ended.status, ended.exit_code, output) == ("FAILED", 3, b"on\nlast words\n")
    until(lambda: not bus.client.status())


def test_a_slice_ends_its_own_bill_only_once_its_last_host_is_done(bus, gcp, accounts):
    gcp.allow("TPUs")
    configure(bus, accounts, {"autostop_owed_seconds": 0})
    script = "echo on; [ $SKYBUS_NODE_RANK != 2 ] || until [ -e /tmp/go ]; do sleep 0.05; done"
    text = task(gcp, script, "accelerators: tpu-v6e-16")
    job = bus.client.launch(Task.from_yaml(text), "pod", down=True).job
    until(lambda: bus.output(job).count(b"on") == 4)
    [name] = gcp.double.tpus
    bus.kill("provisioner")
    has_given_up = (
        "cd ~ubuntu/.skybus-agent; [ -e halted ] && ! kill -0 $(cat agent.pid) && echo y; :"
    )
    for worker in 0, 1, 3:
        until(lambda worker=worker: gcp.double.vm(name, worker).run(has_given_up))
    gcp.double.vm(name, 2).run("touch /tmp/go")
    until(lambda: not gcp.double.tpus)
    bus.start("provisioner")
    assert bus.finish(job)[0].status in ("FAILED_DRIVER", "CANCELLED")


def test_a_machine_that_no_server_links_to_stops_itself(cloud, tmp_path):
    bench = Bench(cloud.builder(tmp_path, unclaimed_seconds=1), cloud.machine)
    request, _ = bench.launch()
    bench.wait_for_stop(request)
    bench.remove_all()
