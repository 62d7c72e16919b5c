"""What users do on a cloud, from the command to a job's output on a real sshd host."""

import json
import os
import socket
from contextlib import suppress
from datetime import timedelta
from unittest import mock

import pytest

from skybus import Autostop, SkybusError, Task
from skybus_provisioner.providers.contract import Bench
from tests.client.shell import read_until
from tests.infra.beds import ENVIRON, run
from tests.infra.clouds.accounts import NO_WAY_OUT
from tests.infra.clouds.vms import Rule
from tests.infra.scenarios import RESUMING, fetch, output_of, reason_of, refusal
from tests.optimizer.markets import HEADER
from tests.seaweed import program
from tests.system.deployment import ALL_BUT_PROVISIONER, Deployment
from tests.system.managing import Managing
from tests.waiting import until

# In the account of the double, us-east-1a is use1-az6, and us-east-1b is use1-az1.
PRICES = {
    "aws": """\
m6i.large,,,2,8,0.10,0.03,us-east-1,use1-az6
m6i.large,,,2,8,0.11,0.04,us-east-1,use1-az1
m6i.large,,,2,8,0.12,0.05,us-west-2,usw2-az2
m6i.large,,,2,8,0.01,0.01,me-south-1,mes1-az1
g4dn.xlarge,T4,1,4,16,0.53,0.2,us-east-1,use1-az6
p4d.24xlarge,A100,8,96,1152,22,9,us-east-1,use1-az6
""",
    "gcp": """\
n2-standard-2,,,2,8,0.13,0.06,us-central1,us-central1-a
n1-standard-4,,,4,15,0.19,0.07,us-central1,us-central1-a
,T4,1,,,0.35,0.14,us-central1,us-central1-a
,tpu-v6e-4,1,,,10.8,4,us-central1,us-central1-a
,tpu-v6e-16,1,,,43.2,16,us-central1,us-central1-a
""",
}
LONG_AGO = timedelta(hours=1)
WHERE = "echo $SKYBUS_CLUSTER_INFO"


@pytest.fixture(scope="module")
def accounts(with_hosts):
    return with_hosts


@pytest.fixture(scope="module")
def _deployment(accounts, server_folder):
    folder = server_folder("clouds")
    environ = {
        name: value for each in accounts.values() for name, value in each.double.environ.items()
    }
    with Deployment(folder, **environ, **NO_WAY_OUT) as deployment:
        configure(deployment, accounts)
        deployment.spawn("gateway", ALL_BUT_PROVISIONER)
        deployment.start("gateway", "provisioner")
        for name, rows in PRICES.items():
            (folder / "prices" / name).mkdir(parents=True)
            (folder / "prices" / name / "vms.csv").write_text(HEADER + rows)
        deployment.shell(folder)("catalog", "import", "prices")
        yield deployment


@pytest.fixture
def bus(accounts, aws, gcp, _deployment, tmp_path, monkeypatch):
    """After each test, `down` must leave both accounts as empty as they were."""
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    configure(_deployment, accounts, labels={"test": tmp_path.name.lower()})  # For fresh caches.
    yield _deployment
    _deployment.start("gateway", "provisioner")
    _deployment.down_all()
    assert not _deployment.stream("SKYBUS_DEAD_LETTERS")
    secret = aws.double.environ["AWS_SECRET_ACCESS_KEY"]
    _deployment.assert_never_told("Traceback", "PRIVATE KEY", secret)


@pytest.fixture
def skybus(bus, tmp_path):
    return bus.shell(tmp_path)


def configure(bus, accounts, config=(), **section):
    bus.configure(
        **dict(config), **{name: each.section(**section) for name, each in accounts.items()}
    )


def task(cloud, run, resources="cpus: 2", more=""):
    infra = f"infra: {cloud.name}, " if cloud else ""
    return f"resources: {{{infra}{resources}}}\nrun: {run!r}\n{more}"


def the_machine(cloud):
    [machine_id] = cloud.machines()
    return machine_id


def leave_to_itself(bus, skybus, cluster, vm):
    """The server dies with autodown due, which an open session has held off until then."""
    with skybus.start("ssh", cluster, "echo in; cat") as session:
        read_until(session.stdout, b"in")
        bus.client.autostop(cluster, Autostop(0, down=True))
        until(lambda: vm.run("grep -o idle_seconds ~ubuntu/.skybus-agent/standing.json || true"))
        bus.kill("provisioner")


def is_open(address, port):
    with suppress(OSError), socket.create_connection((address, port), timeout=0.3):
        return True
    return False


def test_a_disk_is_formatted_once_and_keeps_its_data_over_a_stop_and_a_down(cloud, bus, skybus):
    cloud.allow("Volumes")
    place = {"aws": "aws/us-east-1/us-east-1b", "gcp": "gcp/us-central1"}[cloud.name]
    apply = "volumes", "apply", "-n", "data", "--infra", place, "--size", "10"
    assert "a month" in skybus(*apply, code=1).err
    skybus(*apply, "-y")
    mounts = "volumes: {/data: data, ~/same: {name: data, mode: ro}, /scratch: {size: 10}}"
    script = "echo kept >/data/f; touch /scratch/f; ! touch ~/same/f; stat -fc %T /scratch"
    said = output_of(bus, bus.launch("a", task(None, script, more=mounts)))
    assert said.endswith("Read-only file system\next2/ext3\n")
    bus.client.stop("a")
    assert "cluster a has it" in refusal(bus, task(None, "true", more=mounts))
    bus.client.start("a")
    assert output_of(bus, bus.submit("a", "cat ~/same/f /scratch/f")) == "kept\n"
    bus.client.down("a")
    again = task(None, "cat /other/f", more="volumes: {/other: data}")
    assert output_of(bus, bus.launch("b", again)) == "kept\n"
    bus.client.down("b")
    bus.client.volumes.delete("data")


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_a_disk_that_is_adopted_or_has_unknown_data_is_never_formatted(cloud, bus):
    cloud.allow("Volumes")
    client, volumes = cloud.double.client(), bus.client.volumes
    theirs = client.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
    volumes.apply(name=theirs, infra="aws/us-east-1", use_existing=True)
    volumes.apply(name="ours", infra="aws/us-east-1/us-east-1a", size=1)
    disks = cloud.double.region("us-east-1").volumes
    disks[volumes.get("ours").resource]["disk"].file.write(b"a database's own format")
    for name, cause in (theirs, "adopted is not formatted"), ("ours", "it is left as it is"):
        job, _ = bus.finish(bus.launch("a", task(None, "true", more=f"volumes: {{/v: {name}}}")))
        assert cause in job.reason
        bus.client.down("a")
        volumes.delete(name)
    assert list(disks) == [theirs]
    assert not any(disks[theirs]["disk"].file.read(2**16))
    client.delete_volume(VolumeId=theirs)


def test_a_gpu_job_runs_in_an_empty_account_and_leaves_it_empty(cloud, bus, skybus, tmp_path):
    (tmp_path / "data.txt").write_text("sent")
    script = "echo $(whoami) $(sudo whoami) $CUDA_VISIBLE_DEVICES $(cat /data/in/data.txt /srv/one)"
    mounts = "file_mounts: {/data/in: ., /srv/one: data.txt}"
    (tmp_path / "task.yaml").write_text(task(cloud, script, "accelerators: T4", mounts))
    (tmp_path / ".skyignore").write_text("client-home")
    assert "-y" in skybus("launch", "-c", "Dev.1", "task.yaml", code=1).err
    assert not cloud.created()
    assert skybus("launch", "-y", "-c", "Dev.1", "task.yaml").out == "ubuntu root 0 sentsent\n"
    assert len(cloud.double.leftovers()) > 1
    skybus("down", "-y", "Dev.1")
    assert not cloud.double.leftovers()


def test_a_launch_fails_over_from_a_zone_to_a_region_and_on_to_gcp(bus, aws, gcp):
    aws.double.sold_out.add("us-east-1")
    aws.double.fail("RunInstances", "VcpuLimitExceeded", "Your limit is 0", region="us-west-2")
    job = bus.launch("far", task(None, WHERE))
    assert '"cloud": "gcp", "region": "us-central1"' in output_of(bus, job)
    tries = [(each.machine.zone, each.outcome) for each in bus.client.history("far").tries]
    assert tries == [
        ("us-east-1a", "capacity"),
        ("us-east-1b", "capacity"),
        ("us-west-2a", "quota"),
        ("us-central1-a", "up"),
    ]
    until(lambda: not aws.double.leftovers())  # Already while the cluster is up elsewhere.
    assert list(gcp.machines().values()) == ["running"]


def test_a_managed_job_recovers_from_one_cloud_onto_the_other(bus, aws, gcp):
    jobs = Managing(bus)
    job = jobs.launch(
        f"resources: {{cpus: 2, use_spot: true}}\nrun: |\n  {WHERE}"
        + RESUMING.replace("\n", "\n  ")
    )
    jobs.await_output(job, "training")
    first = the_machine(aws)
    aws.double.sold_out |= set(aws.double.regions)
    aws.give_notice(first)
    until(lambda: jobs.attempts(job)[0]["ended_at"])
    aws.double.preempt(first)
    assert (jobs.finish(job)["status"], jobs.job(job)["recoveries"]) == ("SUCCEEDED", 1)
    assert '"cloud": "aws"' in jobs.log(job, attempt=1)
    assert '"cloud": "gcp"' in jobs.log(job, attempt=2)
    assert "resumed from step 2" in jobs.log(job, attempt=2)


def test_a_job_is_warned_of_preemption_while_the_server_is_away(cloud, bus):
    script = "trap 'echo warned; touch ~/warned' USR1; echo on; while :; do sleep 0.1; done"
    job = bus.launch("spot", task(cloud, script, "cpus: 2, use_spot: true"))
    until(lambda: b"on" in bus.output(job))
    machine = the_machine(cloud)
    bus.kill("provisioner")
    cloud.give_notice(machine)
    until(lambda: cloud.double.vm(machine).run("ls /home/ubuntu | grep warned || true"))
    bus.start("provisioner")
    until(lambda: "will be preempted at" in reason_of(bus, "spot"))
    until(lambda: b"warned" in bus.output(job))
    cloud.double.preempt(machine)
    assert bus.finish(job)[0].status == "FAILED_DRIVER"
    assert [each.ended_by for each in bus.client.history("spot").usage] == ["preemption"]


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


def test_a_stopped_cluster_keeps_its_disk_and_can_be_cloned(cloud, bus, skybus):
    cloud.allow("`--clone-disk-from`", *["Your own images"] * (cloud.name == "gcp"))
    output_of(bus, bus.launch("old", task(cloud, "echo kept | sudo tee /opt/mark")))
    cloning = "launch", "-y", "-c", "new", "--cpus", 2, "--clone-disk-from", "old"
    assert "Run `skybus stop old` first" in skybus(*cloning, "true", code=1).err
    bus.client.stop("old")
    assert list(cloud.machines().values()) == ["stopped"]
    assert "cannot leave that cloud" in skybus(*cloning, "--infra", "local", "true", code=1).err
    assert skybus(*cloning, "cat /opt/mark").out == "kept\n"
    assert "only for a new one" in skybus(*cloning, "true", code=1).err
    other = "launch", "-y", "-c", "old", "--disk-size", 500
    assert "not launched with image gpu" in skybus(*other, "--image-id", "gpu", "true", code=1).err
    assert "keeps the disk_size" in skybus(*other, "true").err
    assert output_of(bus, bus.submit("old", "cat /opt/mark")) == "kept\n"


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


def test_a_pod_slice_runs_the_job_on_each_of_its_hosts(bus, gcp):
    gcp.allow("TPUs")
    text = task(
        gcp, "echo $SKYBUS_NODE_RANK/$SKYBUS_NUM_NODES $(hostname -I)", "accelerators: tpu-v6e-16"
    )
    [planned] = bus.client.plan(Task.from_yaml(text)).tasks
    assert (planned.num_nodes, planned.choice.hourly_price) == (1, 43.2)
    job = bus.launch("pod", text)
    [name] = gcp.double.tpus
    for rank in range(4):
        said = output_of(bus, job, rank=rank).split()
        assert said[0] == f"{rank}/4"
        assert gcp.double.vm(name, rank).private_address in said
    assert bus.client.cluster("pod").hourly_price == 43.2
    with pytest.raises(SkybusError, match="cannot be stopped"):
        bus.client.stop("pod")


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


def test_a_launch_that_is_denied_fails_though_its_clean_up_is_denied_too(bus, gcp):
    gcp.double.allowed.remove("compute.firewalls.list")
    assert "compute.firewalls.list" in refusal(bus, task(gcp, "true"))
    assert "clearing gcp/us-central1" in reason_of(bus, "refused")
    assert bus.client.down("refused", purge=True).cluster.status == "TERMINATED"


def test_a_reservation_beats_a_lower_price(bus, aws, accounts, skybus):
    aws.allow("Reservations")
    held = aws.double.reserve("us-west-2", "us-west-2a", "m6i.large", 1)
    bus.configure(aws=aws.section(specific_reservations=held), gcp=accounts["gcp"].section())
    [two] = bus.client.plan(Task.from_yaml(task(aws, "", more="num_nodes: 2"))).tasks
    assert two.choice.zone == "us-east-1a"
    assert f"Reservation {held} has room" in skybus("plan", "--cpus", 2).out
    assert "us-west-2a" in output_of(bus, bus.launch("held", task(None, WHERE)))
    [described] = aws.double.client(region="us-west-2").describe_capacity_reservations()[
        "CapacityReservations"
    ]
    assert described["AvailableInstanceCount"] == 0


def test_efa_on_several_cards_is_reached_at_an_elastic_address(bus, aws):
    aws.allow("`network_tier: best`")
    job = bus.launch(
        "fast", task(aws, "echo $CUDA_VISIBLE_DEVICES", "accelerators: A100:8, network_tier: best")
    )
    assert output_of(bus, job) == "0,1,2,3,4,5,6,7\n"
    [created] = aws.created()
    kinds = [each.get("InterfaceType") for each in created["NetworkInterfaces"]]
    assert kinds == [None, *["efa-only"] * 4]


def test_a_machine_that_no_server_links_to_stops_itself(cloud, tmp_path):
    bench = Bench(cloud.builder(tmp_path, unclaimed_seconds=1), cloud.machine)
    request, _ = bench.launch()
    bench.wait_for_stop(request)
    bench.remove_all()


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


def test_check_tells_permissions_from_quota(bus, aws, gcp, skybus):
    aws.double.allowed.remove("ec2:RunInstances")
    gcp.double.quotas |= {(None, "GPUS_ALL_REGIONS"): 0, ("us-central1", "NVIDIA_T4_GPUS"): 4}
    found = {each["name"]: each for each in skybus.json("check", "aws", "gcp")}
    assert (found["aws"]["enabled"], found["aws"]["lacks"]) == (False, "permissions")
    assert (found["gcp"]["enabled"], found["gcp"]["lacks"]) == (True, "quota")
    assert "ec2:RunInstances is denied" in refusal(bus, task(aws, "true"))


def test_a_bucket_is_mounted_through_sudo_and_is_back_after_a_stop(bus, aws, accounts, tmp_path):
    from tests.buckets import bucket_server  # It is slow to import.

    with mock.patch.dict(os.environ, ENVIRON, clear=True):  # With a way out, to fetch it.
        rclone = str(program("rclone"))
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = a\naws_secret_access_key = b\n")
    with bucket_server(host=aws.double.vms.gateway) as s3:
        lab = {"endpoint": s3.url, "credentials_file": str(tmp_path / "keys")}
        lab |= {"temporary_credentials": False, "lend_keys": True}
        storage = {"stores": {"s3/lab": lab}, "rclone": rclone}
        configure(bus, accounts, {"storage": storage})
        mounts = "file_mounts: {/data: {name: on-a-vm, mode: MOUNT_CACHED}}"
        output_of(bus, bus.launch("a", task(aws, "id -u >/data/uid", more=mounts)))
        bus.client.stop("a")
        bus.client.start("a")
        script = "sudo find /data -type f; cat /data/uid"
        *_, found, uid = output_of(bus, bus.submit("a", script)).splitlines()
        assert (found, int(uid) > 0) == ("/data/uid", True)
        bus.client.down("a")
