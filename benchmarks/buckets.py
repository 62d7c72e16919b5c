"""What buckets add to a whole `launch` on `local`, and how fast a mount is.

SeaweedFS and FUSE share the cores and loopback, so this does not show what a long or narrow link
adds. The launches are the owner's, as the keys are the server's own. A launch that moves no data is
run 5 times, and the others once.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.figures import Figure
from benchmarks.harness.installation import Installation
from benchmarks.harness.server import running
from tests.seaweed import KEY, SECRET, program, seaweed


def time_launches(skybus: Installation, folder: Path, *, quick: bool) -> Iterator[Figure]:
    megabytes, files, runs = (8, 50, 1) if quick else (500, 2000, 5)

    def launch(mount: dict[str, str] | None, run: str = "true") -> float:
        task = {"file_mounts": {"~/b": mount} if mount else {}, "run": run}
        (folder / "task.yaml").write_text(json.dumps(task))
        seconds = skybus.time("launch", "-c", "c", "-y", str(folder / "task.yaml"))
        skybus.run("down", "c")
        return seconds

    def timed(name: str, mount: dict[str, str] | None, run: str = "true", runs: int = 1) -> Figure:
        return Figure(name, [launch(mount, run) for _ in range(runs)], "s")

    launch({"name": "empty"})
    yield timed("`launch`, with no bucket", None, runs=runs)
    yield timed("With a mount", {"name": "empty"}, runs=runs)
    for mode in "MOUNT", "MOUNT_CACHED":
        mount = {"name": mode.lower().replace("_", "-"), "mode": mode}
        for block in 8000, 10**6:
            write = f"dd if=/dev/zero of=~/b/big bs={block} count={megabytes * 10**6 // block}"
            yield timed(
                f"{mode}: write {megabytes} MB, {block // 1000:,} kB at a time", mount, write
            )
        yield timed(f"{mode}: read it", mount, "cat ~/b/big >/dev/null")
    yield timed("COPY of it", {"name": "mount", "mode": "COPY"})
    (source := folder / "source").mkdir()
    for number in range(files):
        (source / str(number)).write_bytes(os.urandom(4000))
    for name in f"A source of {files:,} files of 4 kB", "Again, unchanged":
        yield timed(name, {"name": "filled", "source": str(source)})


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    (store := folder / "store").mkdir()
    with seaweed(store, sts=True) as weed:
        weed.new_bucket({"first": bytes(2**20)})  # It holds early writes back.
        storage = {"stores": {"s3/lab": {"endpoint": weed.url}}, "rclone": str(program("rclone"))}
        keys = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
        variables = {f"SKYBUS_STORE_S3_LAB_{key}": value for key, value in keys.items()}
        with running(folder, {"storage": storage}, variables) as server:
            yield from time_launches(server.owner, folder, quick=quick)
