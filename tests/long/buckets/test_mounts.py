"""Mounts are made, kept and made again."""

import subprocess

import yaml

from tests.long.buckets.steps import (
    HELD_BACK,
    SIM,
    failure,
    listed,
    mounts,
    printed,
    rclones,
    task,
    write,
)
from tests.seaweed import SECRET, program
from tests.system.deployment import wait_for_file
from tests.system.managing import Managing
from tests.waiting import alive, until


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
