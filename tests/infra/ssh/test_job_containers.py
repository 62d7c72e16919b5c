"""Containers that a job starts by itself. Podman's service stands in for Docker's daemon."""

import pytest

from tests.infra.scenarios import task
from tests.waiting import until

HOST, SOCKET = "host3", "/tmp/engine.sock"
DOCKER = '#!/bin/sh\nexec podman --remote --url "$DOCKER_HOST" "$@"\n'
# As a container's first process, `sleep` ignores SIGTERM.
SCRIPT = """
export DOCKER_HOST=unix://{socket}
{engine} container run --detach --network=host {image} sleep 7781
{engine} run --network=host {image} sleep 7782
"""


@pytest.fixture
def image(bed):
    name, login = f"{bed.registry}/bash:5", list(bed.login().values())
    bed.ssh(HOST, f"podman pull --quiet --creds {login[1]}:{login[2]} {name}")
    bed.script("on", HOST, "install", "/dev/stdin", "/usr/local/bin/docker", input=DOCKER)
    serving = f"podman system service --time 0 unix://{SOCKET} >/dev/null 2>&1 & echo $!"
    daemon = int(bed.ssh(HOST, serving))
    try:
        until(lambda: bed.on(HOST, f"ls {SOCKET} 2>/dev/null || true"))
        yield name
    finally:
        bed.on(HOST, f"kill {daemon}; rm -f /usr/local/bin/docker {SOCKET}")
        bed.ssh(HOST, f"podman rmi --force {name}")


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_cancel_ends_the_containers_that_a_job_started_and_no_others(bus, bed, image, engine):
    def sleepers():
        found = bed.on(HOST, "pgrep -a -f '^sleep 778' || true")
        return sorted(line.split()[-1] for line in found.splitlines())

    remote = f"podman --remote --url unix://{SOCKET}"
    other = bed.ssh(HOST, f"{remote} run --detach --network=host {image} sleep 7783").strip()
    bus.configure(**bed.settings([HOST]))
    job = bus.launch("a", task(bed, SCRIPT.format(socket=SOCKET, engine=engine, image=image)))
    until(lambda: sleepers() == ["7781", "7782", "7783"])
    bus.client.cancel("a", [job.id])
    assert sleepers() == ["7783"], bus.output(job)
    bed.ssh(HOST, f"podman rm --force --time 0 {other}")
