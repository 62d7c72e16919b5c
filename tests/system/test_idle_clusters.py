"""An idle cluster ends its bill, whatever else has gone wrong."""

import os
import signal

from skybus import Task
from tests.waiting import until


def age(bus, name, column, interval):
    moving = f"SET {column} = {column} - $2::text::interval WHERE name = $1"
    bus.sql(f"UPDATE provisioner.clusters {moving}", name, interval)


def test_the_autostop_of_a_launch_needs_no_later_word_from_its_client_or_the_gateway(bus):
    bus.configure(sim={"enabled": True})
    bus.kill("provisioner")
    bus.client.launch(Task.from_command("", infra="sim"), "orphan", idle_minutes=0, wait=False)
    until(lambda: any(m.subject.endswith("launch_cluster") for m in bus.stream("SKYBUS_COMMANDS")))
    bus.kill("gateway")
    bus.start("provisioner")
    until(lambda: [machine.status for machine in bus.machines()] == ["STOPPED"])


def test_autostop_fires_after_a_jobs_runner_has_died(bus):
    task = Task.from_command("echo $PPID; sleep 1000")
    job = bus.client.launch(task, "bereft", idle_minutes=0).job
    os.kill(int(until(lambda: bus.output(job))), signal.SIGKILL)
    until(lambda: bus.client.cluster("bereft").status == "STOPPED")
    assert bus.status(job) == "FAILED_DRIVER"


def test_a_link_that_drops_and_returns_does_not_put_autostop_off(bus):
    bus.configure(sim={"enabled": True})
    bus.client.launch(Task.from_command("", infra="sim"), "flaky", idle_minutes=60)
    age(bus, "flaky", "idle_since", "40 minutes")
    [home] = bus.node_homes()
    (home.parent / "doorbell").rename(home.parent / "cut")  # The node then takes no new link.
    os.kill(int((home / ".skybus-agent/agent.pid").read_text()), signal.SIGKILL)
    until(lambda: bus.client.cluster("flaky").status == "UNREACHABLE")
    (home.parent / "cut").rename(home.parent / "doorbell")
    until(lambda: bus.client.cluster("flaky").status == "UP")
    age(bus, "flaky", "idle_since", "21 minutes")
    bus.wake("provisioner", "cluster")
    until(lambda: bus.client.cluster("flaky").status == "STOPPED")


def test_only_a_cluster_that_has_been_stopped_for_too_long_is_taken_down(bus):
    def statuses():
        return {cluster.name: cluster.status for cluster in bus.client.status()}

    for name, days in ("recent", 29), ("working", 99), ("forgotten", 31):
        bus.launch(name)
        if name != "working":
            bus.client.stop(name)
        age(bus, name, "status_since", f"{days} days")
    bus.configure(keep_stopped_days=30, sweep_seconds=1)
    until(lambda: "forgotten" not in statuses())
    assert statuses() == {"recent": "STOPPED", "working": "UP"}
    assert b"keep_stopped_days (30)" in b"".join(bus.client.provision_log("forgotten"))
