"""Nothing stays in an account, whatever is killed, denied or changed."""

import json

from skybus import Task
from skybus_provisioner.providers.contract import Bench
from tests.infra.clouds.journeys.steps import configure, task
from tests.infra.scenarios import output_of, reason_of, refusal
from tests.waiting import until


def test_a_provisioner_killed_as_it_creates_leaves_one_machine(cloud, bus):
    bus.launch("first", task(cloud, ""))  # So that nothing but the machine is left to make.
    cloud.double.slow = 8
    request = bus.client.launch(Task.from_yaml(task(cloud, "echo once")), "a", wait=False)
    until(lambda: len(cloud.machines()) == 2)
    bus.kill("provisioner")
    cloud.double.slow = 0
    bus.start("provisioner")
    assert output_of(bus, bus.client.wait(request).job) == "once\n"
    assert len(cloud.created()) == 2


def test_a_slow_delete_is_no_trouble_and_a_denied_clean_up_stays_in_sight(bus, aws):
    bus.launch("a", task(aws, ""))
    aws.double.slow = 5
    aws.double.allowed.remove("ec2:DeleteSecurityGroup")
    request = bus.client.down("a", wait=False)
    reason = until(lambda: "retrying" in (said := reason_of(bus, "a")) and said)
    assert "clearing aws/us-east-1: ec2:DeleteSecurityGroup is denied" in reason
    assert not aws.machines()
    aws.double.allowed.add("ec2:DeleteSecurityGroup")
    bus.client.wait(request)


def test_a_launch_that_is_denied_fails_though_its_clean_up_is_denied_too(bus, gcp):
    gcp.double.allowed.remove("compute.firewalls.list")
    assert "compute.firewalls.list" in refusal(bus, task(gcp, "true"))
    assert "clearing gcp/us-central1" in reason_of(bus, "refused")
    assert bus.client.down("refused", purge=True).cluster.status == "TERMINATED"


def test_a_stray_goes_with_its_firewall(cloud, bus, accounts):
    bench = Bench(cloud.builder(bus.home.providers), cloud.machine)
    bench.installation = bus.sql("SELECT id FROM provisioner.installation")[0]["id"]
    bench.launch()
    configure(bus, accounts, {"sweep_seconds": 1, "stray_grace_seconds": 0})
    until(lambda: not cloud.double.leftovers())


def test_workspaces_keep_to_their_accounts_also_when_those_change(bus, aws, accounts, tmp_path):
    double, theirs = aws.double, aws.double.other_account_environ
    keys = "".join(f"{name} = {theirs[name]}\n" for name in theirs if "ACCESS_KEY" in name)
    (tmp_path / "credentials").write_text(f"[lab]\n{keys}")
    environ = double.environ | {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}
    bus.home.environment_file.write_text(json.dumps(environ))
    sweeping = {"sweep_seconds": 1, "stray_grace_seconds": 0}
    ann = bus.user("ann", workspaces=["other"])

    def homes():
        return sorted(double.instances[key].region.account for key in aws.machines())

    try:
        own = {"providers": ["aws/us-west-2"], "aws": {"profile": "lab"}}
        configure(bus, accounts, sweeping | {"workspaces": {"other": own}})
        request = ann.client.launch(Task.from_yaml("resources: {cpus: 2}"), "a", wait=False)
        bus.launch("a", task(aws, ""))
        assert ann.client.wait(request).cluster.machine.region == "us-west-2"
        assert homes() == sorted([double.account, double.other_account])

        configure(bus, accounts, sweeping)  # Now only her cluster's record names that account.
        bench = Bench(aws.builder(bus.home.providers, theirs), aws.machine)
        bench.installation = bus.sql("SELECT id FROM provisioner.installation")[0]["id"]
        stray = bench.request()
        bench.call(lambda provider: provider.launch(stray))
        until(
            lambda: (
                stray.key in [s.key for s in bus.client.strays.list(removed=True) if s.removed_at]
            )
        )
        assert homes() == sorted([double.account, double.other_account])
        assert ann.client.stop("a").cluster.status == "STOPPED"
        ann.client.down("a")
        assert homes() == [double.account]
    finally:
        bus.home.environment_file.unlink()
