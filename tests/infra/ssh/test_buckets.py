"""Buckets on a pool's hosts."""

import yaml

from skybus import Task
from tests.infra.bucket_scenarios import add_store
from tests.infra.scenarios import output_of, task
from tests.system.managing import Managing

TRAINING = """
step=$(cat /ck/step 2>/dev/null || echo 0); echo "begins at step $step on $(hostname)"
trap 'echo $step >/ck/step; echo warned; exit 1' USR1
until [ $step = 10 ]; do
  [ $((step += 1)) != 6 ] || { echo halfway; while :; do sleep 0.05; done; }
done
cat /data/words >/ck/model
"""


def test_a_preempted_job_resumes_from_its_bucket_on_another_provider(bus, bed, weed, tmp_path):
    add_store(bus, bed, weed, sim={"enabled": True})
    (tmp_path / "words").write_text("trained")
    held_back = {"mount_cached": {"vfs_write_back": "1h"}}
    text = {
        "resources": {"ordered": [{"infra": "sim", "use_spot": True}, {"infra": bed.infra}]},
        "file_mounts": {
            "/data": {"name": "words", "source": str(tmp_path / "words"), "type": "DATASET_RO"},
            "/ck": {"name": "checkpoints", "mode": "MOUNT_CACHED", "config": held_back},
        },
        "run": TRAINING,
    }
    jobs = Managing(bus)
    job = bus.client.jobs.launch(Task.from_yaml(yaml.safe_dump(text))).managed_jobs[0].id
    jobs.await_output(job, "halfway")
    add_store(bus, bed, weed, sim={"enabled": True, "quota": {"all": 0}})
    jobs.preempt(notice=20)
    assert (jobs.finish(job)["status"], jobs.job(job)["recoveries"]) == ("SUCCEEDED", 1)
    went = [(each["machine"]["cloud"], each["outcome"]) for each in jobs.attempts(job)]
    assert went == [("sim", "preempted"), ("ssh", "succeeded")]
    assert "begins at step 6 on host" in jobs.log(job, attempt=2)
    assert weed.contents("checkpoints") == {"step": b"6\n", "model": b"trained"}


def test_a_host_without_fuse_says_what_works_there(bus, bed, weed):
    add_store(bus, bed, weed, **bed.settings(["host3"]))
    url = f"s3://{weed.new_bucket({'in': b'read'})}"
    with bed.moved_aside("host3", "/usr/bin/fusermount3"):
        job, _ = bus.finish(bus.launch("a", task(bed, file_mounts={"~/d": {"source": url}})))
        assert "does not allow FUSE, as it has no fusermount3" in job.reason
        assert "`mode: COPY` and volumes work here" in job.reason
        text = task(bed, "cat ~/d/in", file_mounts={"~/d": {"source": url, "mode": "COPY"}})
        assert output_of(bus, bus.launch("a", text)).endswith("\nread")
