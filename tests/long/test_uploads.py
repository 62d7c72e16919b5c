"""Uploads through kills, and their collection while work of every kind still needs them."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skybus import Client, ConflictError, Task, _sending
from skybus._words import size
from skybus_shared.contracts.buckets import BucketUse, Source
from skybus_shared.runtime.needed_manifests import ROWS_A_PAGE
from tests.system.deployment import TOKEN, wait_for_file
from tests.system.serving import task as service_task
from tests.system.uploading import Uploading, digest_of, send_part, standing
from tests.waiting import until

MIB = 2**20
DIES_HALF_WAY = """
import os, skybus

def die(progress):
    if progress.text.startswith("Uploading .: 21"):
        os.kill(os.getpid(), 9)

skybus.Client(on_progress=die).launch(skybus.Task.from_command("true", workdir="."))
"""


@pytest.fixture
def uploads(bus, tmp_path):
    return Uploading(bus, tmp_path)


def test_a_killed_client_goes_on_from_the_middle_of_a_part(bus, uploads, tmp_path):
    content = os.urandom(40 * 10**6)
    (folder := tmp_path / "large").mkdir()
    (folder / "file").write_bytes(content)
    skybus = bus.shell(tmp_path, cwd=folder)
    killed = subprocess.run([sys.executable, "-c", DIES_HALF_WAY], env=skybus.env, cwd=folder)
    assert killed.returncode == -signal.SIGKILL
    received = until(lambda: standing(bus, digest_of(content))[1])
    assert 10**7 < received < _sending.PART_BYTES

    code, screen = skybus.on_terminal("launch", "-c", "again", "--workdir", ".", "sha256sum file")
    assert (code, digest_of(content) in screen) == (0, True), screen
    assert f"Uploaded 1 of 1 file ({size(len(content) - received)})" in screen
    until(lambda: not uploads.parts_of(digest_of(content)))


def test_a_killed_gateway_loses_only_what_it_had_in_hand(bus, uploads, monkeypatch):
    monkeypatch.setattr(_sending, "PART_BYTES", 2 * MIB)
    monkeypatch.setattr(_sending, "BATCH_FILES", 10)
    folder, large = uploads.workdir("mixed"), os.urandom(12 * MIB)
    (folder / "a-large").write_bytes(large)
    for number in range(39):
        (folder / f"small-{number}").write_bytes(os.urandom(100_000))
    moments, sent = [": 9.4 MB of", "31 of 41 files"], []

    def kill(progress):
        if moments and moments[0] in progress.text:
            del moments[0]
            bus.kill("gateway")
            bus.spawn("gateway")

    def counting(*arguments):
        for block in read_blocks(*arguments):
            sent.append(len(block))
            yield block

    read_blocks = _sending.read_blocks
    monkeypatch.setattr(_sending, "read_blocks", counting)
    with Client(bus.url("gateway"), TOKEN, on_progress=kill, retry_for=90) as client:
        task = Task.from_command("ls | wc -l; sha256sum <a-large", workdir=folder)
        job = client.launch(task, "mixed").job
    assert bus.finish(job)[1].decode().split() == ["41", digest_of(large), "-"]
    again = sum(sent) - sum(file.stat().st_size for file in folder.iterdir())
    assert not moments
    assert 0 < again <= 2 * MIB + 10 * 100_000


def test_parts_are_joined_by_the_next_gateway_if_one_dies_at_it(bus, uploads):
    content = os.urandom(2 * MIB)
    digest, length = digest_of(content), len(content)
    send_part(bus, digest, length, 0, content[:MIB])
    (first,) = uploads.parts_of(digest)
    first.unlink()
    os.mkfifo(first)  # The join waits here.
    send_part(bus, digest, length, MIB, content[MIB:])
    with first.open("wb"):
        assert standing(bus, digest, wait=0) == ("verifying", length)
        bus.kill("gateway")
    first.unlink()
    first.write_bytes(content[:MIB])
    bus.start("gateway")
    assert standing(bus, digest) == ("stored", length)
    assert uploads.object(digest).read_bytes() == content


def test_work_of_every_kind_keeps_its_uploads(bus, jobs, serve, uploads, tmp_path):
    client, gate = bus.client, tmp_path / "gate"

    def task(name, text="run: cat file"):
        return Task.from_yaml(text, workdir=uploads.workdir(name))

    bus.launch("busy", f"resources: {{gpus: 'H100:4'}}\nrun: {wait_for_file(gate)}")
    queued = client.exec(task("queued", "resources: {gpus: H100}\nrun: cat file"), "busy").job
    waiting = client.jobs.launch(task("waiting", "resources: {gpus: H100}\nrun: cat file"))
    client.jobs.launch(task("scheduled", "schedule: '0 0 1 1 *'\nrun: cat file"))
    failed = client.jobs.launch(task("failed", "run: cat file; exit 1")).managed_job.id
    succeeded = client.jobs.launch(task("succeeded")).managed_job.id
    client.pools.apply(task("pool", "pool: {min_workers: 0, max_workers: 1}"), "empty")
    scaling = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
    asleep = service_task(service={"replica_policy": scaling})
    client.serve.up(task("old revision", asleep), "asleep")
    client.serve.update("asleep", task("new revision", asleep))
    # More claims than fit a page, of which the last has the source.
    use = BucketUse(destination="/d", store="s3", bucket="b", is_named=True, mode="COPY")
    source = Source(manifest=uploads.send("bucket"), name="bucket", unpacked=True)
    claiming = """
        INSERT INTO provisioner.bucket_claims (workspace, holder, key, owner, use, asked)
        SELECT 'default', 'cluster stopped', $1 || n, 'tester', $2, 1 FROM generate_series(1, $3) n
    """
    bus.sql(claiming, "a", use.model_dump_json(), ROWS_A_PAGE)
    bus.sql(claiming, "z", use.model_copy(update={"sources": (source,)}).model_dump_json(), 1)
    for ended in failed, succeeded:
        jobs.finish(ended)

    needed = uploads.kept() - {"succeeded"}
    for _ in range(2):
        uploads.collect(after_days=30)
        assert (uploads.kept(), len(needed)) == (needed, 8)
    gate.touch()
    assert bus.finish(queued)[1].startswith(b"queued")
    client.down("busy")
    jobs.finish(waiting.managed_job.id)
    assert jobs.log(waiting.managed_job.id).startswith("waiting")
    client.jobs.retry(failed)
    jobs.finish(failed)
    assert jobs.log(failed).count("failed ") == 2

    bus.sql("DELETE FROM provisioner.bucket_claims")
    client.serve.down("asleep")
    jobs.clear()
    bus.sql("UPDATE jobs.managed_jobs SET expired = true WHERE ended_at IS NOT NULL")
    uploads.collect(after_days=30)
    assert not uploads.kept()
    with pytest.raises(ConflictError, match="files are no longer kept"):
        client.jobs.retry(failed)


def test_nothing_is_collected_while_an_owner_is_away_or_the_setting_is_wrong(bus, uploads):
    uploads.send("idle")
    bus.configure(uploads={"keep_days": "a year"})
    uploads.collect(after_days=30)
    bus.configure(uploads={"keep_days": 365})
    uploads.collect()
    bus.configure()
    bus.launch("busy", "resources: {gpus: 'H100:4'}")
    bus.kill("job-controller")
    waiting = bus.client.exec(Task.from_command("true"), "busy", wait=False)
    uploads.collect()
    assert uploads.kept() == {"idle"}
    bus.start("job-controller")
    bus.client.wait(waiting)

    # Only the gateway knows of a launch's job until its cluster is up.
    text = "resources: {gpus: H100}\nrun: cat file"
    task = Task.from_yaml(text, workdir=uploads.workdir("held"))
    held = bus.client.launch(task, "held", retry_until_up=True, wait=False)
    uploads.collect(after_days=30)
    assert uploads.kept() == {"held"}
    bus.client.down("busy")
    assert bus.finish(bus.client.wait(held.id).job)[1].startswith(b"held")


def test_a_launch_that_races_the_collector_has_its_files(bus, uploads):
    folder = uploads.workdir("raced")
    for number in range(200):
        (folder / str(number)).write_bytes(os.urandom(10))
    task = Task.from_command("cat * | wc -c; rm *", workdir=folder)
    expected = bus.finish(bus.client.launch(task, "raced").job)[1]
    with ThreadPoolExecutor(1) as pool:
        for _ in range(4):
            uploads.age(30)
            collecting = pool.submit(uploads.collect)
            assert bus.finish(bus.client.exec(task, "raced").job)[1] == expected
            collecting.result()
    assert int(expected) > 2000
