"""Buckets in tasks, against SeaweedFS and with real FUSE mounts."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from uuid import uuid4

import psutil
import pytest
import yaml

from skybus import SkybusError, Task
from tests.long.valve import valve_to
from tests.seaweed import KEY, SECRET, program, seaweed
from tests.system.deployment import ALL_BUT_PROVISIONER, Deployment, wait_for_file
from tests.system.forks import run_forked
from tests.system.managing import Managing
from tests.waiting import alive, until

MAY_MOUNT = os.access("/dev/fuse", os.W_OK) and (os.geteuid() == 0 or shutil.which("fusermount3"))
mounts = pytest.mark.skipif(not MAY_MOUNT, reason="this user may not mount with FUSE")
SIM = {"infra": "sim", "cpus": 2}
NODES = {"may-read": ["Read", "List"], "may-not": ["Read:another"]}
# Only a flush sends it in time.
HELD_BACK = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}


@pytest.fixture(scope="module")
def weed(server_folder):
    with seaweed(server_folder("seaweed"), sts=True, users=NODES) as server:
        yield server


@pytest.fixture(scope="module")
def valve(weed):
    with valve_to(weed.url) as valve:
        yield valve


@pytest.fixture(scope="module")
def _deployment(weed, server_folder):
    keys = {
        "SKYBUS_STORE_S3_LAB_ACCESS_KEY_ID": KEY,
        "SKYBUS_STORE_S3_LAB_SECRET_ACCESS_KEY": SECRET,
    }
    with Deployment(server_folder("buckets"), **keys) as deployment:
        deployment.spawn("gateway", ALL_BUT_PROVISIONER)
        yield deployment


@pytest.fixture
def configure(_deployment, weed, valve):
    def configure(patience=60, rclone=None, **store):
        lab = {"endpoint": weed.url, "node_endpoint": valve.url, "buckets": "b*", **store}
        storage = {"stores": {"s3/lab": lab}, "default_store": "s3/lab"}
        storage |= {"rclone": str(rclone or program("rclone")), "patience_seconds": patience}
        _deployment.configure(storage=storage, sim={"enabled": True})

    return configure


@pytest.fixture
def bus(_deployment, configure, tmp_path, monkeypatch):
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    monkeypatch.chdir(tmp_path)
    configure()
    _deployment.start("gateway", "provisioner")
    yield _deployment
    configure()
    _deployment.start("gateway", "provisioner")
    points = [point for home in _deployment.node_homes() for point in points_of(home)]
    running = rclones(_deployment)
    Managing(_deployment).cancel(all=True)
    _deployment.down_all()
    Managing(_deployment).clear()
    assert not [point for point in points if os.path.lexists(point)]
    assert not [process for process in running if alive(process.pid)]
    assert not _deployment.stream("SKYBUS_DEAD_LETTERS")
    _deployment.assert_never_told(SECRET)


@pytest.fixture
def skybus(bus, tmp_path):
    return bus.shell(tmp_path)


@pytest.fixture
def name():
    return f"made-{uuid4().hex[:8]}"


def points_of(home):
    record = home / ".skybus-agent/buckets/points.json"
    return [json.loads(record.read_text())["folder"]] if record.exists() else []


def rclones(bus):
    running = psutil.process_iter(["name", "cwd"])
    ours = (each for each in running if (each.info["cwd"] or "").startswith(str(bus.folder)))
    return [each for each in ours if each.info["name"] == "rclone"]


def task(file_mounts, run="true", **keys):
    return yaml.safe_dump({"file_mounts": file_mounts, "run": run, **keys})


def printed(bus, job):
    ended, output = bus.finish(job)
    assert ended.status == "SUCCEEDED", (ended.reason, output)
    return [line for line in output.decode().splitlines() if not line.startswith("skybus: ")]


def failure(bus, job):
    ended, output = bus.finish(job)
    assert ended.status.startswith("FAILED"), output
    return ended.reason


def write(files):
    for path, content in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content)


def listed(bus, name):
    return next((each for each in bus.client.storage.list() if each.name == name), None)


def test_a_source_is_uploaded_once_copied_and_deleted_on_request(bus, weed, skybus, name):
    odd = "it's a $file é.txt"
    write({"data/a": "1", f"data/deep/{odd}": "2", "data/empty": "", "data/b": "3"})
    write({"data/.skyignore": "*.tmp\n", "data/left.tmp": ""})
    mount = {"name": f"{name}/v1", "source": "data", "mode": "COPY"}
    write({"task.yaml": task({"~/in": mount}, "cat ~/in/a ~/in/deep/* ~/in/b")})
    first = skybus("launch", "-c", "c", "task.yaml")
    assert first.out.endswith("123")
    assert f"Made the bucket s3://{name}" in first.err
    stored = {"v1/a": b"1", f"v1/deep/{odd}": b"2", "v1/empty": b"", "v1/b": b"3"}
    assert weed.contents(name) == stored | {"v1/.skyignore": b"*.tmp\n"}

    write({"data/a": "44"})
    weed.s3.put_object(Bucket=name, Key="v1/b", Body=b"changed behind our back")
    again = skybus("launch", "-c", "d", "task.yaml")
    assert again.out.endswith("4423")
    assert f"Uploaded 2 files, 3 B to s3://{name}/v1; 3 unchanged" in again.err

    [row] = [each for each in skybus.json("storage", "ls") if each["name"] == name]
    assert (row["ours"], row["used_by"]) == (True, ["cluster c", "cluster d"])
    assert "in use by cluster c, cluster d" in skybus("storage", "delete", name, "-y", code=1).err
    bus.down_all()
    until(lambda: not listed(bus, name).used_by)
    assert "-y" in skybus("storage", "delete", name, code=1).err
    assert name in weed.names()
    skybus("storage", "delete", name, "-y")
    assert name not in weed.names()
    verbs = [e["type"].split(".")[-1] for e in bus.events("bucket") if e["data"]["name"] == name]
    assert verbs == ["creating", "ready", "deleting", "deleted"]


def test_a_url_is_copied_as_a_folder_or_one_file(bus, weed):
    bucket = weed.new_bucket({"set/a": b"1", "set/in/b": b"2", "set-2/c": b"no", "one.txt": b"3"})
    copies = {"~/set": f"s3://{bucket}/set/", "here/1.txt": f"s3://{bucket}/one.txt"}
    job = bus.launch("c", task(copies, "find ~/set -type f | wc -l; cat ~/set/a ~/set/*/b here/*"))
    assert printed(bus, job) == ["2", "123"]
    missing = bus.launch("c", task({"~/typo": f"s3://{bucket}/sett"}))
    assert f"there is nothing at s3://{bucket}/sett" in failure(bus, missing)


def test_only_a_bucket_that_we_made_is_ever_deleted(bus, weed, skybus, name):
    theirs, replaced = weed.new_bucket({"keep": b"1"}), f"b{name}"
    passing = {"mode": "COPY", "persistent": False}
    text = task({f"~/{each}": {"name": each, **passing} for each in (theirs, replaced, name)})
    printed(bus, bus.launch("c", text))
    weed.s3.delete_bucket(Bucket=replaced)
    weed.s3.create_bucket(Bucket=replaced)
    bus.client.stop("c")
    assert listed(bus, name).used_by == ["cluster c"]
    bus.client.down("c")
    until(lambda: not listed(bus, name) and not listed(bus, replaced).ours)
    assert "left as it is, since Skybus did not" in skybus("storage", "delete", theirs).out
    assert weed.names() & {theirs, replaced, name} == {theirs, replaced}
    assert weed.contents(theirs) == {"keep": b"1"}


def test_a_bucket_stays_for_whoever_else_needs_it(bus, weed, name, tmp_path):
    write({"a": "1"})
    passing = {"name": name, "source": "a", "mode": "COPY", "persistent": False}
    printed(bus, bus.launch("maker", task({"~/d": passing})))
    printed(bus, bus.launch("reader", task({"~/d": f"s3://{name}"})))
    bus.down_all()
    until(lambda: not listed(bus, name).used_by)
    assert listed(bus, name).persistent

    later = task({"~/d": {"name": name, "mode": "COPY"}})
    job = Managing(bus).launch(f"{task({}, wait_for_file(tmp_path / 'never'))}---\n{later}")
    with pytest.raises(SkybusError, match=f"in use by job {job}"):
        bus.client.storage.delete(name)


def test_each_task_finds_its_own_source(bus, name):
    write({"one/word": "first", "two/word": "second"})
    mounts = ({"name": name, "source": each, "mode": "COPY"} for each in ("one", "two", "one"))
    text = "---\n".join(task({"~/d": each}, "echo found $(cat ~/d/word)") for each in mounts)
    job = bus.client.jobs.launch(Task.from_yaml(text)).managed_jobs[0].id
    assert Managing(bus).finish(job)["status"] == "SUCCEEDED"
    assert "found first" in Managing(bus).log(job, task=2)


def test_a_bucket_that_cannot_be_had_rents_nothing(bus, weed, valve, configure, name):
    def refusal(mount):
        with pytest.raises(SkybusError) as error:
            bus.launch("c", task({"/data": mount}, resources=SIM))
        return str(error.value)

    weed.s3.create_bucket(Bucket=name)
    rented = len(bus.machines(ended=True))
    assert "file_mounts./data: There is no bucket s3://b-absent" in refusal("s3://b-absent")
    assert f"This workspace did not make s3://{name}" in refusal({"name": name})
    assert "The store gcs is not set up" in refusal({"name": name, "store": "gcs"})
    configure(patience=1, endpoint=valve.url)
    with valve.shut():
        assert "s3/lab" in refusal({"name": "b-unreachable"})
    assert len(bus.machines(ended=True)) == rented


def test_a_workspace_gets_no_other_s_bucket_and_no_lasting_keys(bus, configure, name):
    write({"secret": "ours"})
    text = task({"~/in": {"name": name, "source": "secret", "mode": "COPY"}}, "cat ~/in/secret")
    assert printed(bus, bus.launch("c", text)) == ["ours"]
    other = bus.user("olga", workspaces=["other"]).client
    job = other.launch(Task.from_yaml(task({"~/in": f"s3://{name}"})), "c").job
    assert b"ours" not in b"".join(other.logs("c", job.id))
    assert "did not make" in other.job("c", job.id).reason
    assert not other.storage.list()
    other.down("c")

    configure(temporary_credentials=False)
    text = text.replace(name, f"{name}/2")
    assert "storage.stores.s3/lab.lend_keys" in failure(bus, bus.launch("c", text))
    configure(temporary_credentials=False, lend_keys=True)
    assert printed(bus, bus.launch("c", text)) == ["ours"]


def test_a_node_s_own_identity_goes_first(bus, weed, configure):
    """It is in a file, since rclone would otherwise ask a metadata address."""

    def copy_as(key):
        profile = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {SECRET}\n"
        write({bus.node_home("c") / ".aws/credentials": profile})
        return bus.finish(bus.launch("c", task({f"~/{key}": f"s3://{bucket}"}, f"cat ~/{key}/a")))

    bucket = weed.new_bucket({"a": b"found"})
    bus.launch("c")
    configure(node_identity=["local"], buckets=[])  # So the server's keys are not for this bucket.
    assert copy_as("may-read")[1].endswith(b"\nfound")
    configure(node_identity=["local"])
    output = copy_as("may-not")[1]
    assert b"the node's own identity cannot read" in output
    assert output.endswith(b"\nfound")


def test_an_upload_goes_on_after_the_provisioner_is_killed(bus, weed, name):
    write({f"data/{number}": str(number) for number in range(600)})
    mount = {"name": name, "source": "data", "mode": "COPY"}
    text = task({"~/in": mount}, "ls ~/in | wc -l")
    request = bus.client.launch(Task.from_yaml(text), "c", wait=False)
    until(lambda: name in weed.names() and weed.s3.list_objects_v2(Bucket=name).get("Contents"))
    bus.kill("provisioner")
    bus.start("provisioner")
    assert printed(bus, bus.client.wait(request).job) == ["600"]
    assert listed(bus, name).ours


@mounts
def test_mounts_read_and_write_their_own_paths_alone(bus, weed):
    bucket = weed.new_bucket({"set/a": b"1\n", "out/old": b"2\n", "private": b"3"})
    file_mounts = {
        f"/{bucket}/set": {"source": f"s3://{bucket}/set", "type": "DATASET_RO"},
        "out": {"source": f"s3://{bucket}/out"},
    }
    script = f"""
        cat /{bucket}/set/a out/old; touch /{bucket}/set/b 2>/dev/null || echo refused
        head -c 40M /dev/zero >out/in-parts && wc -c <out/in-parts && rm out/in-parts
        mkdir out/new; echo one >out/new/log; echo two >>out/new/log; mv out/old out/moved
        for own in ~/.skybus-agent/buckets/*/rclone.conf; do
          cd $(dirname $own); export AWS_CONFIG_FILE=aws.conf AWS_EC2_METADATA_DISABLED=true
          {program("rclone")} --config $own lsf bucket:{bucket} 2>&1 | grep -om1 AccessDenied
        done
        ! grep -rqs {SECRET} ~/.skybus-agent/buckets
    """
    lines = printed(bus, bus.launch("c", task(file_mounts, script)))
    assert lines == ["1", "2", "refused", str(40 * 2**20), "AccessDenied", "AccessDenied"]
    written = {"out/new/log": b"one\ntwo\n", "out/moved": b"2\n"}
    assert weed.contents(bucket) == {"set/a": b"1\n", "private": b"3", **written}
    bus.client.down("c")
    assert len(weed.contents(bucket)) == 4


@mounts
def test_cached_writes_are_stored_before_a_job_ends_in_any_way(bus, weed, skybus, name):
    script = "head -c 20M /dev/zero >~/out/big; for n in $(seq 20); do echo $n >~/out/$n; done"
    printed(bus, bus.launch("c", task({"~/out": {"name": name, **HELD_BACK}}, script)))
    assert sorted(map(len, weed.contents(name).values()))[-2:] == [3, 20 * 2**20]
    assert len(weed.contents(name)) == 21

    failure(bus, bus.submit("c", "echo 1 >~/out/failed; exit 3"))
    assert "failed" in weed.contents(name)
    job = bus.submit("c", "exec 3>~/out/open; echo 1 >&3; echo ready; sleep 999")
    until(lambda: b"ready" in bus.output(job))
    bus.client.cancel("c", [job.id])
    assert bus.finish(job)[0].status == "CANCELLED"
    assert weed.contents(name)["open"] == b"1\n"

    skybus("ssh", "c", "echo 1 >~/out/by-hand")
    assert "by-hand" not in weed.contents(name)
    skybus("down", "--graceful", "c")
    assert "by-hand" in weed.contents(name)


@mounts
def test_a_job_whose_writes_cannot_be_stored_fails(
    bus, weed, valve, configure, skybus, name, tmp_path
):
    configure(patience=1)
    script = f"exec 3>~/out/result; echo ready; {wait_for_file(tmp_path / 'go')}; echo 1 >&3"
    job = bus.launch("c", task({"~/out": {"name": name, **HELD_BACK}}, script))
    until(lambda: b"ready" in bus.output(job))
    with valve.shut():
        (tmp_path / "go").touch()
        assert f"1 file written to ~/out did not reach s3://{name}, result" in failure(bus, job)
        assert f"did not reach s3://{name}, result" in skybus("stop", "c").err
    configure()
    bus.client.start("c")
    bus.client.down("c")
    assert weed.contents(name) == {"result": b"1\n"}


@mounts
def test_a_write_that_a_shell_loses_in_silence_fails_the_job(bus, weed, name, tmp_path):
    printed(bus, bus.launch("c", task({"~/out": {"name": name}}, "echo 1 >~/out/a")))
    refusing = {"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject"}
    policy = {"Statement": [refusing | {"Resource": f"arn:aws:s3:::{name}/*"}]}
    weed.s3.put_bucket_policy(Bucket=name, Policy=json.dumps(policy | {"Version": "2012-10-17"}))
    for file in "a", "new":
        reason = failure(bus, bus.submit("c", f"echo 22 >~/out/{file}; true"))
        assert f"~/out/{file} did not reach s3://{name}: StatusCode: 403" in reason
    script = f"""
        echo 1 >~/out/a; echo tried; {wait_for_file(tmp_path / "go")}
        echo 22 >~/out/a; echo 22 >~/out/new
    """
    job = bus.submit("c", script)
    until(lambda: b"tried" in bus.output(job))
    weed.s3.delete_bucket_policy(Bucket=name)
    (tmp_path / "go").touch()
    printed(bus, job)
    assert weed.contents(name) == {"a": b"22\n", "new": b"22\n"}


@mounts
def test_a_notice_flushes_and_the_next_attempt_finds_it(bus, weed, name):
    jobs = Managing(bus)
    script = """
        [ ! -e /ck/2 ] || { echo resumed from $(cat /ck/*); exit; }
        trap 'echo two >/ck/2' USR1
        echo one >/ck/1; echo ready
        while :; do sleep 0.05; done
    """
    mount = {"name": name, "persistent": False, **HELD_BACK}
    job = jobs.launch(task({"/ck": mount}, script, resources=SIM | {"use_spot": True}))
    jobs.await_output(job, "ready")
    [first] = bus.machines()
    assert not weed.contents(name)
    jobs.preempt(notice=600)
    until(lambda: len(weed.contents(name)) == 2)
    jobs.preempt(names=[first.name])
    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert "resumed from one two" in jobs.log(job, attempt=2)
    until(lambda: name not in weed.names())


@mounts
def test_a_pool_s_workers_share_a_bucket_that_ends_with_the_pool(bus, weed, name):
    jobs = Managing(bus)
    mount = {"name": name, "persistent": False, **HELD_BACK}
    spot = SIM | {"use_spot": True}
    text = {"file_mounts": {"/out": mount}, "resources": spot, "pool": {"workers": 1}}
    jobs.apply("p", yaml.safe_dump(text))
    for word in "one", "two":
        job = jobs.launch(f"run: touch /out/{word}", pool="p")
        assert jobs.finish(job)["status"] == "SUCCEEDED"
        jobs.preempt()
    assert set(weed.contents(name)) == {"one", "two"}
    assert listed(bus, name).used_by == ["pool p"]
    jobs.clear()
    until(lambda: name not in weed.names())


@mounts
def test_mounts_are_back_before_any_job_or_the_job_fails(bus, weed, valve, configure):
    configure(patience=1)
    bucket = weed.new_bucket({"a": b"there\n"})
    text = task({"/data": {"source": f"s3://{bucket}"}}, resources=SIM)
    printed(bus, bus.launch("c", text))
    bus.client.stop("c")
    assert not rclones(bus)
    bus.client.start("c")
    assert printed(bus, bus.submit("c", "cat /data/a")) == ["there"]

    [mounted] = rclones(bus)
    with valve.shut():
        mounted.kill()
        until(lambda: not alive(mounted.pid))
        reason = failure(bus, bus.submit("c", "ls /data"))
    assert f"/data cannot be mounted again: s3://{bucket} cannot be read" in reason
    assert printed(bus, bus.submit("c", "cat /data/a")) == ["there"]


@mounts
def test_a_mount_that_ends_under_a_job_fails_it(bus, name, tmp_path):
    script = f"echo 1 >~/out/a; echo ready; {wait_for_file(tmp_path / 'go')}"
    job = bus.launch("c", task({"~/out": {"name": name, **HELD_BACK}}, script))
    until(lambda: b"ready" in bus.output(job))
    [mounted] = rclones(bus)
    mounted.kill()
    until(lambda: not alive(mounted.pid))
    (tmp_path / "go").touch()
    assert "the mount at ~/out ended under the job" in failure(bus, job)
    assert printed(bus, bus.submit("c", "cat ~/out/a")) == ["1"]


@mounts
def test_a_mount_that_cannot_be_made_says_why(bus, weed, configure, tmp_path):
    bucket = weed.new_bucket({"file": b"1"})
    whole = {"source": f"s3://{bucket}"}
    configure(rclone=tmp_path / "absent")
    assert "the server cannot read its rclone" in failure(
        bus, bus.launch("c", task({"~/a": whole}))
    )
    configure()
    one_file = task({"~/a": {"source": f"s3://{bucket}/file"}})
    assert "is one file, and only a folder can be mounted" in failure(
        bus, bus.launch("c", one_file)
    )
    typo = task({"~/a": {"source": f"s3://{bucket}/typo", "type": "DATASET_RO"}})
    assert f"there is nothing at s3://{bucket}/typo" in failure(bus, bus.launch("c", typo))
    printed(bus, bus.submit("c", "mkdir -p ~/full; touch ~/full/mine"))
    assert "~/full is not empty" in failure(bus, bus.launch("c", task({"~/full": whole})))
    assert not rclones(bus)
    assert printed(bus, bus.submit("c", "ls ~/full")) == ["mine"]


@mounts
def test_nothing_is_copied_through_a_mount_and_none_changes_under_a_job(bus, weed, tmp_path):
    kept = {"model": b"precious"}
    bucket, other = weed.new_bucket(kept), weed.new_bucket({"out/model": b"copied", "b": b""})
    write({"work/out/model": "local", "work/code": "here\n"})
    git = "git", "-C", "work", "-c", "user.name=a", "-c", "user.email=a@example.com"
    for words in ["init", "-q"], ["add", "."], ["commit", "-qm", "first"]:
        subprocess.run([*git, *words], check=True)
    mounted = {"~/sky_workdir/out": {"source": f"s3://{bucket}"}}
    for workdir in {"url": str(tmp_path / "work")}, "work":
        job = bus.launch(
            "c", task(mounted, "cat code out/model; rm -rf code .git", workdir=workdir)
        )
        assert printed(bus, job) == ["here", "precious"]
    around = task({"~/sky_workdir": f"s3://{other}"}, "ls; cat out/model")
    assert printed(bus, bus.launch("c", around)) == ["b", "out", "precious"]
    for source in "work/out", f"s3://{other}/out":
        reason = failure(bus, bus.launch("c", task({"~/sky_workdir/out": source})))
        assert f"would be written into s3://{bucket}" in reason

    running = bus.submit("c", f"echo ready; {wait_for_file(tmp_path / 'go')}; cat out/model")
    until(lambda: b"ready" in bus.output(running))
    swapped = bus.launch("c", task({"~/sky_workdir/out": {"source": f"s3://{other}"}}))
    assert "to jobs that have not ended" in failure(bus, swapped)
    (tmp_path / "go").touch()
    assert printed(bus, running) == ["ready", "precious"]
    assert weed.contents(bucket) == kept


@mounts
def test_a_mount_follows_the_task_and_outlives_the_agent(bus, weed, name):
    def launch(mount):
        return printed(bus, bus.launch("c", task({"~/in": mount}, "cat ~/in/a")))

    for word in "first", "second":
        write({"data/a": word})
        assert launch({"name": name, "source": "data", "type": "DATASET_RO"}) == [word]
    assert launch({"source": f"s3://{weed.new_bucket({'a': b'third'})}"}) == ["third"]
    [mounted] = rclones(bus)
    bus.agent("c").kill()
    assert printed(bus, bus.submit("c", "cat ~/in/a")) == ["third"]
    assert rclones(bus) == [mounted]


def test_a_plan_counts_what_a_bucket_holds(bus, weed, configure, skybus):
    configure(cloud="aws", region="us-east-1")
    bucket = weed.new_bucket({"set/a": bytes(4_000_000), "other": bytes(1_000_000)})
    write({"task.yaml": task({"/d": f"s3://{bucket}/set"}, resources=SIM, num_nodes=2)})
    [planned] = skybus.json("plan", "task.yaml")["tasks"]
    assert planned["choice"]["transfer_cost"] == pytest.approx(2 * 0.004 * 0.09, abs=1e-4)


def test_a_restore_deletes_no_bucket_that_has_since_been_told_to_last(bus, weed, name):
    def admin(*words, stdin=b""):
        code, out, said = run_forked(words, bus.environment("admin"), stdin)
        assert code == 0, said
        return out

    mount = {"name": name, "mode": "COPY"}
    printed(bus, bus.launch("c", task({"~/d": mount | {"persistent": False}})))
    backup = admin("backup", "-")
    printed(bus, bus.launch("c", task({"~/d": mount})))
    for each in list(bus.processes):
        bus.kill(each)
    until(lambda: not bus.sql("SELECT FROM pg_stat_activity WHERE usename ~ 'skybus_'"))
    admin("restore", "--replace", "-", stdin=backup)
    bus.start("gateway", "provisioner")
    bus.client.down("c")
    until(lambda: not listed(bus, name).used_by)
    assert listed(bus, name).persistent
    assert name in weed.names()
