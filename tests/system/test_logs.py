"""Logs are bytes: ordered, live, resumable, and kept after the cluster is gone."""

import hashlib
import random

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
    until(lambda: bus.output(job))
    assert bus.status(job) == "RUNNING"
    assert bus.client.cancel("flood").jobs[0].status == "CANCELLED"


def _digest(data):
    """A failed comparison of megabytes would take pytest minutes to explain."""
    return len(data), hashlib.sha256(data).hexdigest()
