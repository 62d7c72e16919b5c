"""Logs are bytes: ordered, live, resumable, and kept after the cluster is gone."""

import hashlib
import json
import random
from pathlib import Path

from tests.system.deployment import wait_for_file
from tests.waiting import until


def test_a_progress_bar_is_seen_while_it_moves_and_bytes_are_kept(bus, tmp_path):
    command = rf"printf '10%%\r'; {wait_for_file(tmp_path / 'go')}; printf '100%%\r\n\xff\x00end'"
    bus.launch("bytes")
    job = bus.submit("bytes", command)
    stream = iter(bus.client.logs("bytes", job.id))
    assert next(stream) == b"10%\r"
    assert bus.output(job) == b"10%\r"
    (tmp_path / "go").touch()
    assert b"".join(stream) == b"100%\r\n\xff\x00end"


def test_a_large_log_is_packed_resumable_and_readable_after_down(bus):
    job = bus.launch("big", "run: seq 1500000")
    expected = "".join(f"{number}\n" for number in range(1, 1_500_001)).encode()
    chunks = list(bus.client.logs("big", job.id).chunks())
    assert _digest(b"".join(chunk.data for chunk in chunks)) == _digest(expected)
    bus.client.down("big")
    until(lambda: len(list(bus.home.objects.glob(f"logs/default/{job.uid}/1-*"))) >= 2)

    assert _digest(bus.output(job)) == _digest(expected)
    chunk = random.Random(1).choice(chunks[:-1])
    rest = bus.finish(job, cursor=chunk.cursor)[1]
    assert _digest(rest) == _digest(expected[chunk.offset + len(chunk.data) :])
    for lines in 0, 1, 3, 1_000_000, 2_000_000:
        wanted = b"".join(expected.splitlines(keepends=True)[-lines:]) if lines else b""
        assert _digest(bus.finish(job, tail=lines)[1]) == _digest(wanted)


def test_ranks_are_merged_in_the_order_they_wrote(bus, tmp_path):
    text = f"""
num_nodes: 2
run: |
  for turn in $SKYPILOT_NODE_RANK $((SKYPILOT_NODE_RANK + 2)); do
    until [ -e {tmp_path}/$turn ]; do sleep 0.02; done
    echo "turn $turn"
  done
"""
    job = bus.launch("turns", text)
    for turn in range(4):
        (tmp_path / str(turn)).touch()
        until(lambda turn=turn: b"turn %d" % turn in bus.output(job))
    merged = "".join(f"(rank {turn % 2}) turn {turn}\n" for turn in range(4))
    assert bus.finish(job)[1].decode() == merged
    assert bus.http.get("/v1/clusters/turns/jobs/latest/logs").text == merged
    assert bus.http.get("/v1/clusters/turns/jobs/1/logs?rank=1&tail=1").text == "turn 3\n"
    assert bus.http.get("/v1/clusters/turns/jobs/1/logs?rank=2").status_code == 404


def test_reading_without_following_ends_though_the_job_floods_and_cancel_still_works(bus):
    job = bus.launch("flood", "run: while :; do seq 20000; sleep 0.01; done")
    until(lambda: bus.status(job) == "RUNNING")
    until(lambda: bus.output(job))
    assert bus.status(job) == "RUNNING"
    assert bus.client.cancel("flood").jobs[0].status == "CANCELLED"


def test_text_is_searched_for_across_tasks_attempts_and_ranks(bus, skybus, jobs):
    text = r"""
name: two
---
num_nodes: 2
run: printf 'fine\nOOM [%s]\n' $SKYBUS_NODE_RANK
---
resources: {job_recovery: {max_restarts_on_errors: 1}}
run: printf '\033[31moom [%s]\033[0m\n' $SKYBUS_ATTEMPT; [ $SKYBUS_ATTEMPT = 2 ]
"""
    number = jobs.launch(text)
    job = bus.launch("plain", "run: seq 30")
    bus.finish(job)
    bus.client.down("plain")
    assert jobs.finish(number)["status"] == "SUCCEEDED"

    assert skybus("jobs", "logs", number, "--grep", "oom [", "-i").out.splitlines() == [
        "(task 0, attempt 1, rank 0, offset 5) OOM [0]",
        "(task 0, attempt 1, rank 1, offset 5) OOM [1]",
        "(task 1, attempt 1, rank 0, offset 0) oom [1]",
        "(task 1, attempt 2, rank 0, offset 0) oom [2]",
    ]

    def places(*task, **options):
        hits = bus.client.jobs.search_logs(number, *task, text="OOM", ignore_case=True, **options)
        return [(hit.task, hit.attempt, hit.rank) for hit in hits]

    assert places(rank=1) == [(0, 1, 1)]
    assert places(1, attempt=2) == [(1, 2, 0)]
    shown = skybus("logs", "plain", "--grep", "3", "-m", "3", "-o", "json")
    assert [hit["text"] for hit in json.loads(shown.out)] == ["3", "13", "23"]
    assert skybus("logs", "plain", "--grep", ".", "-o", "json", code=1).out == "[]\n"
    for flags in ["-i"], ["--grep", ""], ["--grep", "x", "--follow"], ["--grep", "x", "-s"]:
        skybus("logs", "plain", *flags, code=2)

    path = "/clusters/plain/jobs/latest/logs/search"
    first = jobs.call("GET", path, text="3", limit=3)
    rest = jobs.call("GET", path, text="3", after=first["next"])
    assert ([hit["text"] for hit in rest["items"]], rest["next"]) == (["30"], None)
    for bad, status in [
        ({"text": "a\nb"}, 400),
        ({"text": "x" * 257}, 400),
        ({"after": "1"}, 400),
        ({"rank": 1}, 404),
        ({"workspace": "other"}, 404),
    ]:
        assert bus.http.get(f"/v1{path}", params={"text": "3"} | bad).status_code == status


def test_every_reader_marks_what_a_cap_has_removed(bus, skybus, tmp_path):
    bus.configure(logs={"max_log_gb": 0.001})
    job = bus.launch("capped", "run: seq -f %099g 30000")
    mark = "2,000,000 bytes of rank 0's output were removed here: the log was over logs.max_log_gb"
    start, end = ("".join(f"{n:099}\n" for n in r) for r in (range(1, 2501), range(22501, 30001)))
    marked = f"[skybus: {mark}]\n{end}".encode()
    until(lambda: bus.output(job) == start.encode() + marked)

    folder = skybus("logs", "capped", "-s", "--dir", tmp_path).out.strip()
    for whole in (
        bus.finish(job)[1],
        bus.http.get("/v1/clusters/capped/jobs/1/logs").content,
        Path(folder, "rank-0.log").read_bytes(),
    ):
        assert _digest(whole) == _digest(start.encode() + marked)
    assert _digest(bus.finish(job, tail=9000)[1]) == _digest(marked)
    stream = bus.client.logs("capped")
    assert sum(len(chunk.data) for chunk in stream.chunks()) == 1_000_000
    assert [(gap.offset, gap.size, gap.cause) for gap in stream.gaps] == [(250_000, 2e6, "capped")]
    missed = skybus("logs", "capped", "--grep", "015000", code=1)
    assert (missed.out, mark in missed.err) == ("", True)


def test_a_download_says_that_its_end_may_be_missing(bus, skybus, tmp_path):
    job = bus.launch("cut", "run: printf half")
    bus.finish(job)
    bus.sql("UPDATE logs.logs SET final_size = NULL WHERE job_uid = $1", job.uid)  # As a lost node.
    mark = "some of rank 0's output may be missing here"
    saved = Path(skybus("logs", "cut", "-s", "--dir", tmp_path).out.strip(), "rank-0.log")
    assert saved.read_text() == f"half\n[skybus: {mark}]\n"
    assert mark in skybus("logs", "cut", "--grep", "half").err


def _digest(data):
    """A failed comparison of megabytes would take pytest minutes to explain."""
    return len(data), hashlib.sha256(data).hexdigest()
