"""What is written to a mount is stored, or the job fails."""

import json

from tests.long.buckets.steps import (
    HELD_BACK,
    SIM,
    failure,
    mounts,
    printed,
    task,
)
from tests.system.deployment import wait_for_file
from tests.system.managing import Managing
from tests.waiting import until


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
