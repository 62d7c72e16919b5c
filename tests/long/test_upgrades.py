"""A rolling upgrade to a release with another agent and more tables, under a running job."""

import subprocess

from skybus_shared.link import protocol
from skybus_shared.versions import RELEASE
from tests.client.shell import clean_environment
from tests.releases import Release
from tests.system.deployment import ALL_BUT_PROVISIONER, TOKEN, Deployment
from tests.waiting import alive, until

COUNTING = "i=0; until [ -e '{0}' ]; do echo $((i += 1)); sleep 0.01; done; echo end $i"


def test_agents_are_replaced_under_a_job_and_never_back(tmp_path, server_folder):
    later, too_late = Release(tmp_path, "90.0"), Release(tmp_path, "91.0")
    later.edit("skybus_agent/session.py", r"hostname=os\.", 'hostname="later-" + os.')
    for release in later, too_late:
        release.add_migration("provisioner", "ALTER TABLE nodes ADD novel text", additive=True)
    beyond = protocol.VERSION + 1
    too_late.set("skybus_shared/link/protocol.py", VERSION=beyond, OLDEST_VERSION=beyond)

    def roll(**environ):
        """The new replica is ready before the old one stops."""
        old, new = running[-1], f"provisioner-{len(running)}"
        bus.spawn(new, ["provisioner"], **environ)
        bus.start(new)
        running.append(new)
        during = bus.client.diagnostics.health().versions["provisioner"]
        (process := bus.processes.pop(old)).terminate()
        process.wait(60)
        return during

    def await_agent(version):
        until(lambda: bus.client.diagnostics.health().agents == {version: 1})
        await_output()

    def await_output():
        size = len(bus.output(job))
        until(lambda: len(bus.output(job)) > size + 200)

    with Deployment(server_folder("upgrades")) as bus:
        running = ["provisioner"]
        bus.spawn("gateway", ALL_BUT_PROVISIONER)
        bus.start("gateway", "provisioner")
        job = bus.launch("dev", f"run: {COUNTING.format(tmp_path / 'enough')!r}")
        await_agent(RELEASE)
        first = bus.agent("dev").pid

        assert roll(**later.environ) == [RELEASE, "90.0"]
        await_agent("90.0")
        second = bus.agent("dev").pid
        assert not alive(first)
        notes = [row["text"] for row in bus.sql("SELECT text FROM provisioner.notes")]
        assert any(" on later-" in note for note in notes)

        roll()  # An old replica starts on the new tables, and gets the link.
        await_output()
        assert bus.agent("dev").pid == second
        assert bus.finish(bus.submit("dev", "echo new"))[1] == b"new\n"
        remote = {"SKYBUS_ENDPOINT": bus.url("gateway"), "SKYBUS_TOKEN": TOKEN}
        environ = clean_environment(tmp_path / "client") | remote | later.environ
        info = subprocess.check_output([*later.command, "api", "info"], env=environ, text=True)
        for line in "Client:     90.0", f"Services:   {RELEASE} (gateway", "90.0 on 1 node":
            assert line in info

        roll(**too_late.environ)
        await_agent("91.0")
        roll()
        reason = until(lambda: bus.client.cluster("dev").reason)
        assert "its agent is Skybus 91.0" in reason
        assert "upgrade the server" in reason
        roll(SKYBUS_DOWNGRADE_AGENTS="true")
        await_agent(RELEASE)

        (tmp_path / "enough").touch()
        ended, output = bus.finish(job)
    *numbers, last = output.decode().splitlines()
    assert (ended.status, ended.attempt, last) == ("SUCCEEDED", 1, f"end {len(numbers)}")
    assert numbers == [str(number + 1) for number in range(len(numbers))]
