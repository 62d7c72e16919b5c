"""What the tests of buckets share."""

import json
import os
import shutil
from pathlib import Path

import psutil
import pytest
import yaml

MAY_MOUNT = os.access("/dev/fuse", os.W_OK) and (os.geteuid() == 0 or shutil.which("fusermount3"))
mounts = pytest.mark.skipif(not MAY_MOUNT, reason="this user may not mount with FUSE")
SIM = {"infra": "sim", "cpus": 2}
# Only a flush sends it in time.
HELD_BACK = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}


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
