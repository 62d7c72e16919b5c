"""Files straight between nodes and a real S3 server, which checks signatures as S3 does.

The provisioner reaches that server through a relay that counts. Bytes that it never exchanges with
the store cannot have crossed a link.
"""

import asyncio
import hashlib
import os
from contextlib import ExitStack, chdir, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from skybus import Task
from skybus_agent import blobs
from skybus_shared import manifest
from skybus_shared.manifest import Entry
from skybus_shared.runtime.objects import abandoned
from tests.client.relay import relay_to
from tests.runtime.test_objects import opened
from tests.seaweed import SECRET, seaweed
from tests.system.deployment import SERVICES, Deployment, wait_for_file
from tests.system.managing import Managing
from tests.system.uploading import Uploading, digest_of, send_part, standing
from tests.waiting import until

STORE = "SKYBUS_OBJECT_STORE"
DATA, MODEL = 3_000_000, 18_000_000  # The model has three parts.
PIPELINE = """
name: direct
---
name: train
resources: {{infra: sim, use_spot: true, cpus: 2}}
workdir: {workdir}
checkpoint_interval: 3600
artifacts: [result]
run: |
  saved=$SKYBUS_CHECKPOINT_DIR/model
  if [ -e "$saved" ]; then cat data "$saved" >result; exit; fi
  cat data data data data data data >model && mv model "$saved"
  echo trained; while :; do sleep 0.05; done
---
name: use
resources: {{infra: local}}
run: sha256sum <"$SKYBUS_INPUTS_DIR/train/result"
"""


@pytest.fixture(scope="module")
def site(server_folder):
    with seaweed(server_folder("seaweed")) as server, relay_to(server.url) as relay:
        settings = server.as_object_store() | {"SKYBUS_LOG_LEVEL": "debug"}
        with Deployment(server_folder("direct"), **settings) as bus:
            bus.configure(sim={"enabled": True})
            routes = {f"{STORE}_ENDPOINT": relay.endpoint, f"{STORE}_NODE_ENDPOINT": server.url}
            bus.spawn("provisioner", **routes)
            bus.start(*SERVICES)
            bucket = settings[STORE].split("/")[2]
            yield SimpleNamespace(bus=bus, server=server, relay=relay, bucket=bucket)


def moved(bus):
    """Bytes, by kind, direction and route."""
    families = text_string_to_metric_families(
        bus.http.get(f"{bus.url('provisioner')}/metrics").text
    )
    return {
        (each.labels["kind"], each.labels["direction"], each.labels["route"]): each.value
        for family in families
        for each in family.samples
        if each.name == "skybus_transfer_bytes_total"
    }


def unfinished(site):
    return site.server.s3.list_multipart_uploads(Bucket=site.bucket).get("Uploads", [])


def test_a_preempted_job_resumes_and_none_of_its_files_cross_a_link(site, tmp_path, monkeypatch):
    bus, jobs, data = site.bus, Managing(site.bus), os.urandom(DATA)
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    (workdir := tmp_path / "work").mkdir()
    (workdir / "data").write_bytes(data)
    (tmp_path / "task.yaml").write_text(PIPELINE.format(workdir=workdir))
    job = bus.client.jobs.launch(Task.from_file(tmp_path / "task.yaml")).managed_job.id
    jobs.await_output(job, "trained")
    first = [machine.id for machine in bus.machines()]
    jobs.preempt(3600, first)
    jobs.await_output(job, "saved the checkpoint: 1 file, 18 MB (18 MB straight to the object")
    jobs.preempt(0, first)

    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert len(jobs.attempts(job)) == 2
    assert "of attempt 1: 1 file, 18 MB (18 MB straight from the object store)" in jobs.log(job)
    assert hashlib.sha256(data * 7).hexdigest() in jobs.log(job, 1)
    assert 0 < len(site.relay.sent) + site.relay.received < DATA / 10
    counts = moved(bus)
    assert {key[:2]: count for key, count in counts.items() if key[2] == "direct"} == {
        ("upload", "to_node"): 2 * DATA,
        **{("checkpoint", way): MODEL for way in ("from_node", "to_node")},
        **{("artifacts", way): DATA + MODEL for way in ("from_node", "to_node")},
    }
    assert all(0 < count < 1000 for key, count in counts.items() if key[2] == "link")
    assert not unfinished(site)

    told = [path.read_text() for path in bus.folder.glob("*.log")] + [jobs.log(job)]
    told += [str(m.data) for name in ("SKYBUS_EVENTS", "SKYBUS_TRACES") for m in bus.stream(name)]
    assert not any("Signature=" in text or SECRET in text for text in told)


class Saving:
    """Speaks for a node, over its agent's real link."""

    def __init__(self, line, attempt, content):
        self.line, self.digest = line, hashlib.sha256(content).hexdigest()
        listing = manifest.encode([Entry("model", "file", self.digest, len(content))])
        header = f'"attempt": "{attempt}", "save": "checkpoint", "manifest_bytes": {len(listing)}'
        offer = line.exchange([b'save {%s, "direct": true}\n' % header.encode(), listing])
        assert list(offer["direct"]) == [self.digest]

    def ask(self, **request):
        return self.line.exchange([blobs.message({"id": 1, "digest": self.digest, **request})])

    def place_for(self, part, number=1):
        md5 = hashlib.md5(part).hexdigest()
        return self.ask(part=number, md5=md5, tag=md5)


def status(method, url, headers=None, content=None):
    return httpx.request(method, url, headers=headers, content=content, trust_env=False).status_code


def test_a_node_can_do_only_what_it_was_granted(site, tmp_path):
    bus, jobs = site.bus, Managing(site.bus)
    script = f"echo on; {wait_for_file(tmp_path / 'go')}"
    bus.configure(jobs={"keep_days": 0})
    job = jobs.launch(f"resources: {{infra: local}}\nrun: {script}")
    jobs.await_output(job, "on\n")
    [row] = bus.sql("SELECT attempt_id, node_id FROM provisioner.assignments WHERE NOT done")

    @contextmanager
    def saving(content):
        def begin():  # The provisioner hangs up until it has seen the last try end.
            with suppress(blobs.Interrupted):
                return Saving(stack.enter_context(blobs.save_line()), row["attempt_id"], content)

        with ExitStack() as stack:
            yield until(begin)

    with chdir(bus.home.providers / "local" / row["node_id"] / "home/.skybus-agent"):
        check_a_parts_url_takes_only_that_part(site, saving)
        check_only_the_listed_parts_are_granted(saving)
        request = {"attempt": row["attempt_id"], "kind": "checkpoint", "blobs": []}
        with pytest.raises(blobs.Refused, match="another task's"):
            blobs.answer("restore", request | {"locate": [["another", 0, "0" * 64]]})
        with saving(content := os.urandom(10**6)) as save:
            place = save.place_for(content)
    assert len(unfinished(site)) == 1  # Each try has aborted what the one before it left.
    (tmp_path / "go").touch()
    assert jobs.finish(job)["status"] == "SUCCEEDED"
    until(lambda: not unfinished(site))
    assert status("PUT", place["url"], place["headers"], content) == 404


def check_a_parts_url_takes_only_that_part(site, saving):
    content, other = os.urandom(10**6), os.urandom(10**6)
    site.server.s3.put_object(Bucket=site.bucket, Key="private", Body=other)
    with saving(content) as save:
        place = save.place_for(content)
        url, headers = place["url"], place["headers"]
        longer = headers | {"content-length": str(len(content) + 1)}
        copying = headers | {"x-amz-copy-source": f"{site.bucket}/private"}
        assert status("PUT", url, headers, other) == 400
        assert status("PUT", url, longer, content + b"!") == 403
        assert status("PUT", url, copying, content) == 412
        assert status("PUT", url.replace(save.digest, "0" * 64), headers, content) == 403
        assert status("PUT", url.replace("partNumber=1", "partNumber=2"), headers, content) == 403
        assert status("GET", url) == status("DELETE", url) == 403

        assert status("PUT", url, headers, content) == 200
        assert "InvalidPart" in save.ask(tags=[hashlib.md5(other).hexdigest()])["obstacle"]
        assert save.ask(tags=[hashlib.md5(content).hexdigest()]) == {"id": 1}
        assert status("PUT", url, headers, content) == 404
        assert save.line.exchange([blobs.message({})]) == save.line.receive() == {"lacking": []}
    assert content in site.server.contents(site.bucket).values()


def check_only_the_listed_parts_are_granted(saving):
    part = {"part": 1, "md5": "0" * 32, "tag": "none"}
    for words, request in (
        ("not asked for", part | {"digest": "0" * 64}),
        ("wrong number of parts", part | {"part": 2}),
        ("wrong number of parts", {"tags": []}),
    ):
        with saving(content := os.urandom(10**6)) as save:
            save.place_for(content)
            with pytest.raises(blobs.Refused, match=words):
                save.ask(**request)


def test_uploads_of_a_killed_process_are_aborted_after_a_day(site):
    """This store does not say when an upload began."""
    environ, began = site.server.as_object_store(), datetime.now(UTC)
    bucket, reaper = environ[STORE].split("/")[2], abandoned.Reaper(opened(environ).direct)
    for key in "skybus/uploads/a", "another/a":
        site.server.s3.create_multipart_upload(Bucket=bucket, Key=key)
    for hours, left in (0, {"skybus", "another"}), (23, {"skybus", "another"}), (25, {"another"}):
        asyncio.run(reaper.look(began + timedelta(hours=hours)))
        uploads = site.server.s3.list_multipart_uploads(Bucket=bucket)["Uploads"]
        assert {each["Key"].partition("/")[0] for each in uploads} == left


def test_an_upload_is_joined_and_collected_in_the_bucket(site, tmp_path):
    content, uploads = os.urandom(2**21), Uploading(site.bus, tmp_path)
    digest = digest_of(content)

    def stored():
        return [data for key, data in site.server.contents(site.bucket).items() if digest in key]

    for offset in 0, 2**20:
        send_part(site.bus, digest, len(content), offset, content[offset : offset + 2**20])
    assert standing(site.bus, digest) == ("stored", len(content))
    until(lambda: stored() == [content])
    uploads.collect(after_days=6)
    assert (standing(site.bus, digest)[0], stored()) == ("stored", [content])
    uploads.collect(after_days=8)
    assert (standing(site.bus, digest)[0], stored()) == ("incomplete", [])
