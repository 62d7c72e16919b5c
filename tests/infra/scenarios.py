"""What must hold on every kind of infrastructure. Each package gives these a `bed`."""

import json
import os
import time
import urllib.request

import pytest
import yaml

from skybus import Autostop, SkybusError, Task
from skybus_provisioner.providers.protocol import ProviderContext
from tests.client.shell import read_until
from tests.infra.beds import run
from tests.system.managing import Managing
from tests.system.serving import Load, Serving
from tests.waiting import until

CUT_SECONDS = 60
COUNTING = """
count=0
until [ -e ~/go ]; do echo "$$ $((count += 1))"; sleep 0.05; done
echo "$$ end after $count"
"""
RESUMING = """
state=$SKYBUS_CHECKPOINT_DIR/state
if [ -e $state ]; then echo "resumed from $(cat $state)"; exit; fi
echo step 1 >$state
trap 'echo step 2 >$state; exit 1' USR1
echo training
while :; do sleep 0.1; done
"""
MEETING = """
python3 - <<'END'
import os, socket, time
head, rank = os.environ["SKYPILOT_NODE_IPS"].split()[0], os.environ["SKYPILOT_NODE_RANK"]
mine = f"{socket.gethostname()} {os.environ['CUDA_VISIBLE_DEVICES']} {open('data.txt').read()}"
if rank == "0":
    print(mine, socket.create_server(("", 29500)).accept()[0].makefile().read())
else:
    while (caller := socket.socket()).connect_ex((head, 29500)):
        time.sleep(0.05)
    caller.sendall(mine.encode())
END
"""


def builder(provider, folder, settings, environ=()):
    [section] = settings.values()
    variables = {"PATH": os.environ["PATH"], **dict(environ)}
    context = ProviderContext(provider.settings_model(**section), variables, folder / "provider")
    return lambda: provider(context)


def task(bed, run="true", *, resources=(), **keys):
    return yaml.safe_dump(
        {"resources": {"infra": bed.infra, **dict(resources)}, "run": run, **keys}
    )


def output_of(bus, job, **options):
    ended, output = bus.finish(job, **options)
    assert ended.status == "SUCCEEDED", (ended.reason, output)
    return output.decode()


def refusal(bus, text, cluster="refused"):
    with pytest.raises(SkybusError) as error:
        bus.launch(cluster, text)
    return str(error.value)


def run_as(user, bed, script, cluster, **resources):
    """The output of a job on a new cluster of that user's."""
    job = user.client.launch(Task.from_yaml(task(bed, script, resources=resources)), cluster).job
    return b"".join(user.client.logs(cluster, job.id)).decode()


def assert_shut_out(user, bed):
    cloud, _, place = bed.infra.partition("/")
    [status] = [each for each in user.client.check(cloud) if each.name == cloud]
    assert (status.enabled, status.parts, status.hosts) == (False, [], [])
    assert not user.client.gpus(infra=cloud)
    with pytest.raises(SkybusError, match="is open to this workspace and user") as refused:
        run_as(user, bed, "true", "refused")
    assert place not in str(refused.value).replace("place", "")


def begin_launch(bus, cluster, text):
    request = bus.client.launch(Task.from_yaml(text), cluster, wait=False)
    until(lambda: cluster in [each.name for each in bus.client.status()])
    return request


def reason_of(bus, cluster):
    return bus.client.cluster(cluster).reason or ""


def start_counting(bus, bed, pause="0.05"):
    job = bus.launch("steady", task(bed, COUNTING.replace("0.05", pause), num_nodes=2))
    for rank in range(2):
        until(lambda rank=rank: b"".join(bus.client.logs("steady", 1, rank=rank, follow=False)))
    until(lambda: bus.status(job) == "RUNNING")  # Its output may come before its report.
    return job


def finish_counting(bus, job, *, at_least):
    """The same process wrote every line, and each line arrived once."""
    output_of(bus, bus.submit("steady", "touch ~/go", num_nodes=2))
    for rank in range(2):
        *lines, last = output_of(bus, job, rank=rank).splitlines()
        pid = last.split()[0]
        assert lines == [f"{pid} {number}" for number in range(1, len(lines) + 1)]
        assert last == f"{pid} end after {len(lines)}"
        assert len(lines) >= at_least
    assert bus.client.job("steady", job.id).attempt == 1


def survive_a_cut(bus, bed, host):
    job = start_counting(bus, bed, pause="0.25")
    with bed.cut(host):
        heals_at = time.monotonic() + CUT_SECONDS
        until(lambda: bus.client.cluster("steady").status == "UNREACHABLE")
        assert "no link to node" in reason_of(bus, "steady")
        assert bus.status(job) == "RUNNING"
        time.sleep(max(heals_at - time.monotonic(), 0))  # This is the fault's length, not a wait.
    until(lambda: bus.client.cluster("steady").status == "UP")
    finish_counting(bus, job, at_least=CUT_SECONDS)


class Everywhere:
    def test_two_nodes_with_gpus_reach_each_other(self, bed, skybus, tmp_path):
        (tmp_path / "work").mkdir()
        (tmp_path / "work/data.txt").write_text("sent")
        wanted = {"accelerators": "H100:2", "cpus": 1}
        text = task(bed, MEETING, resources=wanted, num_nodes=2, workdir="work")
        (tmp_path / "task.yaml").write_text(text)
        skybus("launch", "-c", "pair", "task.yaml")
        first, *rest, second, gpus, data = skybus("logs", "pair", "--rank", 0).out.split()
        assert first != second
        assert rest == [gpus, data] == ["0,1", "sent"]

    def test_a_checkpoint_follows_a_managed_job_to_its_next_cluster(self, bus, bed):
        jobs = Managing(bus)
        job = jobs.launch(task(bed, RESUMING))
        jobs.await_output(job, "training")
        bus.client.down(jobs.job(job)["cluster"])
        assert (jobs.finish(job)["status"], jobs.job(job)["recoveries"]) == ("SUCCEEDED", 1)
        assert "resumed from step 1" in jobs.log(job, attempt=2)

    def test_a_job_outlives_a_killed_provisioner(self, bus, bed):
        job = start_counting(bus, bed)
        bus.kill("provisioner")
        bus.start("provisioner")
        finish_counting(bus, job, at_least=1)

    def test_a_launch_outlives_a_provisioner_killed_in_it(self, bus, bed):
        request = begin_launch(bus, "a", task(bed, "echo once", num_nodes=2))
        called = "SELECT 1 FROM provisioner.nodes WHERE called_at IS NOT NULL"
        until(lambda: bus.sql(called))
        bus.kill("provisioner")
        bus.start("provisioner")
        assert output_of(bus, bus.client.wait(request).job, rank=1) == "once\n"

    def test_down_ends_what_setup_left_running(self, bus, bed):
        setup = "setsid nohup sleep 9999 >/dev/null 2>&1 &\nmkdir -p ~/a/b; chmod 500 ~/a"
        assert output_of(bus, bus.launch("a", task(bed, "pgrep -cx sleep", setup=setup)))
        bus.client.down("a")
        bed.assert_clean()

    def test_ssh_scp_and_rsync_go_through_the_gateway(self, bus, bed, skybus, tmp_path):
        bus.launch("dev", task(bed, "", num_nodes=2))
        config, data = skybus("ssh-config").out.strip(), os.urandom(3_000_000)
        (tmp_path / "sent").write_bytes(data)
        here = {"cwd": tmp_path, "env": skybus.env}
        run("scp", "-F", config, "sent", "dev-worker1:there", **here)
        run("rsync", "-e", f"ssh -F {config}", "dev-worker1:there", "back", **here)
        assert (tmp_path / "back").read_bytes() == data
        assert skybus("ssh", "dev", "test -e there || exit 7", code=7).out == ""

    def test_a_port_is_reached_at_its_endpoint_and_by_forwarding(self, bus, bed, skybus):
        serving = "echo hello > page; python3 -m http.server 8123"
        job = bus.launch("web", task(bed, serving, resources={"ports": 8123}))
        until(lambda: b"Serving" in bus.output(job))
        [row] = skybus.json("status", "--endpoints")
        assert skybus("status", "web", "--endpoint", 8123).out.strip() == row["address"]
        assert until(lambda: fetch(f"http://{row['address']}/page")) == b"hello\n"
        with skybus.start("port-forward", "web", "0:8123") as forwarding:
            [address] = [w for w in read_until(forwarding.stdout, b"\n").split() if b"127.0" in w]
            assert fetch(f"http://{address.decode()}/page") == b"hello\n"

    def test_a_service_is_updated_under_load(self, bus, bed):
        resources = {"infra": bed.infra, "cpus": 1, "ports": 8124}
        with Serving(bus) as serve:
            url = serve.up("web", resources=resources, word="one")
            with Load(url, callers=2) as load:
                load.await_word("one")
                serve.update("web", resources=resources, word="two")
                load.await_word("two")
                serve.await_replicas("web", {2: "READY"})
            assert f"Reaching replica 2 {bed.way_to_replicas}" in serve.journal(
                "web", "load-balancer"
            )

    def test_an_open_connection_holds_off_autostop(self, bus, bed, skybus):
        bus.launch("held", task(bed, "", resources={"cpus": 0.5}))
        bus.launch("idle", task(bed, "", resources={"cpus": 0.5}))
        with skybus.start("ssh", "held", "echo in; cat") as session:
            read_until(session.stdout, b"in")
            for name in "held", "idle":
                bus.client.autostop(name, Autostop(0, down=True))
            until(lambda: [each.name for each in bus.client.status()] != ["held", "idle"])
            assert [(each.name, each.status) for each in bus.client.status()] == [("held", "UP")]
            session.stdin.close()
            session.wait()
        until(lambda: not bus.client.status())

    def test_a_cluster_grows_and_shrinks(self, bus, bed, skybus):
        job = bus.launch("a", task(bed, COUNTING))
        skybus("launch", "-c", "a", "--resize", "--num-nodes", 2, "-y", "true")
        assert len({node.address for node in bus.client.cluster("a").nodes}) == 2
        output_of(bus, bus.submit("a", "touch ~/go", num_nodes=2))
        output_of(bus, job)
        skybus("launch", "-c", "a", "--resize", "--num-nodes", 1, "-y", "true")
        assert len(bus.client.cluster("a").nodes) == 1

    def test_an_image_with_only_a_shell_runs_after_a_registry_login(
        self, bus, bed, skybus, tmp_path
    ):
        (tmp_path / "in.txt").write_text("mounted")
        text = task(
            bed,
            "echo $FROM_IMAGE $(cat /data/in.txt ~/made) $(command -v python3 bash)",
            resources={"image_id": "docker:busybox:1"},
            envs=bed.login(),
            file_mounts={"/data/in.txt": "in.txt"},
            setup="echo ' made' > ~/made",
        )
        (tmp_path / "task.yaml").write_text(text)
        assert skybus("launch", "-c", "boxed", "task.yaml").out.endswith("yes mounted made\n")
        assert skybus("ssh", "boxed", "echo $FROM_IMAGE").out == "yes\n"
        stored = json.dumps([list(map(str, row)) for row in bus.sql("TABLE provisioner.clusters")])
        messages = b"".join(message.data for message in bus.stream("SKYBUS_EVENTS"))
        assert bed.password not in stored + messages.decode()

        bus.client.secrets.set("KEY", "swordfish")
        script = """
            wget -q -O- --header "Authorization: Bearer $SKYBUS_TOKEN" $SKYBUS_ENDPOINT/v1/info
            echo; cat /etc/key; echo; wc -c </etc/key
        """
        mounted = [{"KEY": {"mount_path": "/etc/key"}}]
        text = task(bed, script, api_server_access=True, managed_secrets=mounted)
        job = bus.client.exec(Task.from_yaml(text), "boxed").jobs[0]
        info, *rest = output_of(bus, job).splitlines()
        assert (json.loads(info)["role"], rest) == ("user", ["***", "9"])
        assert output_of(bus, bus.submit("boxed", "cat /etc/key 2>/dev/null; true")) == ""
        bus.client.secrets.delete("KEY")


def fetch(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, timeout=5
        ) as page:
            return page.read()
    except OSError:
        return None


class InContainers:
    """Where the image runs in an engine on the host."""

    def test_cancel_ends_all_that_runs_in_the_container(self, bus, bed):
        script = "setsid sleep 7771 & trap '' TERM; echo on $(hostname); sleep 7772"
        wanted = {"image_id": "docker:bash:5"}
        job = bus.launch("boxed", task(bed, script, resources=wanted, envs=bed.login()))
        host = until(lambda: bus.output(job).partition(b"\non ")[2].decode().strip())
        until(lambda: bed.on(host, "pgrep -c -f '^sleep 777' || true") == "2\n")
        bus.client.cancel("boxed", [job.id])
        assert bed.on(host, "pgrep -f '^sleep 777' || true") == ""
        self.assert_no_container_runs(bed, host)
        assert output_of(bus, bus.submit("boxed", "echo ${BASH_VERSION:+again}")) == "again\n"

    def test_what_setup_leaves_running_outlives_run(self, bus, bed):
        wanted = {"image_id": "docker:busybox:1"}
        text = task(bed, "sleep 7774 &", resources=wanted, envs=bed.login(), setup="sleep 7773 &")
        output_of(bus, bus.launch("boxed", text))
        left = output_of(bus, bus.submit("boxed", "ps -o args | grep '^sleep 777'"))
        assert left == "sleep 7773\n"

    def assert_no_container_runs(self, bed, host):
        until(lambda: not bed.on(host, "pgrep -a 'conmon|starter' || true"))

    def test_a_pull_that_is_refused_says_why(self, bus, bed):
        image = f"{bed.registry}/nonroot:1"
        job, output = bus.finish(
            bus.launch("a", task(bed, resources={"image_id": f"docker:{image}"}))
        )
        assert job.status == "FAILED_SETUP"
        assert f"in starting the container: {image} could not be pulled" in job.reason
        assert b"authentication required" in output
