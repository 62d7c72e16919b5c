"""wrk loads a real service on `local`, beside its replica alone and nginx as a proxy.

The one replica is nginx. A proxy has one worker, pinned to one core; wrk and the replica share
another. Two workers, and the link, are measured with nothing pinned. Each figure is of 3 runs of a
second, in which the proxies take turns, and fails if one request does.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.harness import web
from benchmarks.harness.figures import Figure, wait_for
from benchmarks.harness.server import Server, running
from skybus import Task

PROXY = """
upstream origin { server ORIGIN; keepalive 64; keepalive_requests 1000000000; }
server {
  listen 127.0.0.1:PORT;
  location / {
    proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_max_temp_file_size 0; proxy_buffer_size 64k; proxy_buffers 8 64k;
  }
}"""
ALONE, OURS = "the replica alone", "the load balancer"


@dataclass(frozen=True)
class Load:
    runs: int
    seconds: int

    def rates(self, urls: dict[str, str], connections: int = 32) -> Iterator[Figure]:
        for name, runs in self._in_turns(urls, "/", connections).items():
            target = 4000 if (name, connections) == (OURS, 32) else None
            title = f"Requests at {connections} connection{'s' * (connections > 1)}: {name}"
            yield Figure(title, [run.per_second for run in runs], "a second", at_least=target)

    def latencies(self, urls: dict[str, str]) -> Iterator[Figure]:
        loads = self._in_turns(urls, "/", 1)
        alone = loads.pop(ALONE)
        for name, runs in loads.items():
            added = [run.median_ms - base.median_ms for run, base in zip(runs, alone, strict=True)]
            target = 0.5 if name == OURS else None
            yield Figure(f"Added on one connection: {name}", added, "ms", at_most=target)

    def large_bodies(self, urls: dict[str, str]) -> Iterator[Figure]:
        for name, runs in self._in_turns(urls, "/large", 8).items():
            rates = [run.per_second / 1024 for run in runs]
            yield Figure(f"Answers of 1 MiB at 8 connections: {name}", rates, "GiB/s")

    def _in_turns(
        self, urls: dict[str, str], path: str, connections: int
    ) -> dict[str, list[web.Run]]:
        """A busy moment of the machine then falls on all alike."""
        rounds = [
            {name: web.wrk(url + path, connections, self.seconds) for name, url in urls.items()}
            for _ in range(self.runs)
        ]
        return {name: [each[name] for each in rounds] for name in urls}


def workers(server: Server) -> list[psutil.Process]:
    below = server.process("load-balancer").children(recursive=True)
    seen = psutil.process_iter(["cmdline"])
    return [p for p in seen if p in below and "skybus_serve.proxy" in (p.info["cmdline"] or ())]


@contextmanager
def service(server: Server, folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    """Gives its endpoint, and its replica's process."""
    command = web.prepare_nginx(folder, web.ORIGIN)
    run = f"""cd {shlex.quote(str(folder))}
        sed -i "s/:PORT;/:$SKYBUS_SERVE_PORT;/" nginx.conf
        exec {shlex.join(command)}"""
    section = {"readiness_probe": "/", "ports": 8080, "replicas": 1}
    task = {"resources": {"infra": "local"}, "service": section, "run": run}
    server.client.serve.up(Task.from_yaml(json.dumps(task)), folder.name)
    url = server.client.serve.wait_until_ready(folder.name, timeout=120).endpoint
    yield url.rstrip("/"), psutil.Process(int((folder / "nginx.pid").read_text()))
    server.client.serve.down(folder.name)


def direct(server: Server, folder: Path, load: Load) -> Iterator[Figure]:
    ours, theirs = web.two_cores()
    with service(server, folder / "direct") as (url, origin):
        proxying = PROXY.replace("ORIGIN", urlsplit(web.url_of(origin)).netloc)
        (worker,) = workers(server)
        with (
            web.nginx(folder / "proxy", proxying) as nginx,
            web.pinned({worker: ours, nginx: ours, origin: theirs, psutil.Process(): theirs}),
        ):
            urls = {ALONE: web.url_of(origin), "nginx": web.url_of(nginx), OURS: url}
            yield from load.rates(urls)
            yield from load.rates({OURS: url}, 1)
            yield from load.rates({OURS: url}, 128)
            yield from load.latencies(urls)
            yield from load.large_bodies({"nginx": urls["nginx"], OURS: url})
        server.configure(serve={"workers": 2})
        wait_for("a second worker", lambda: sum(map(bool, map(web.listening, workers(server)))) > 1)
        yield from load.rates({"with two workers": url})


def linked(server: Server, folder: Path, load: Load) -> Iterator[Figure]:
    server.configure(serve={"always_link": True})
    wait_for("the second worker to retire", lambda: len(workers(server)) == 1)
    with service(server, folder / "linked") as (url, origin):
        urls = {"through a node's link": url}
        yield from load.rates(urls)
        yield from load.latencies({ALONE: web.url_of(origin), **urls})
        yield from load.large_bodies(urls)


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    web.program("wrk"), web.program("nginx")
    load = Load(runs=1 if quick else 3, seconds=1)
    with running(folder) as server:
        yield from direct(server, folder, load)
        yield from linked(server, folder, load)
