"""Loads a real service on `local` with wrk, beside its replica alone and nginx as a proxy."""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.commands import Installation, report

SEARCH_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin"
NGINX = """
daemon off; master_process off; pid FOLDER/nginx.pid; error_log stderr;
events { worker_connections 1024; }
http {
  access_log off; keepalive_requests 1000000000; sendfile on;
  client_body_temp_path FOLDER; proxy_temp_path FOLDER; fastcgi_temp_path FOLDER;
  uwsgi_temp_path FOLDER; scgi_temp_path FOLDER;
  SERVER
}
"""
ORIGIN = """server {
  listen 127.0.0.1:PORT;
  location / { return 200 '{"answer": 42}'; }
  location = /large { alias LARGE; }
}"""
PROXY = """
upstream origin { server ORIGIN; keepalive 64; keepalive_requests 1000000000; }
server {
  listen 127.0.0.1:PORT;
  location / {
    proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_max_temp_file_size 0; proxy_buffer_size 64k; proxy_buffers 8 64k;
  }
}"""
_MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


@dataclass
class Run:
    per_second: float
    median_ms: float


def program(name: str) -> str:
    if path := shutil.which(name, path=SEARCH_PATH):
        return path
    raise SystemExit(f"This benchmark needs {name}. On Debian: apt-get install wrk nginx-light")


def wrk(url: str, connections: int, seconds: int) -> Run:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "--latency"]
    done = subprocess.run([program("wrk"), *options, url], capture_output=True, text=True)
    rate = re.search(r"Requests/sec:\s+([\d.]+)", done.stdout)
    median = re.search(r"50%\s+([\d.]+)(us|ms|s)", done.stdout)
    has_errors = done.returncode or re.search("Socket errors|Non-2xx", done.stdout)
    if has_errors or not (rate and median and float(rate[1])):
        raise SystemExit(f"Requests to {url} failed:\n{done.stdout}{done.stderr}")
    return Run(float(rate[1]), float(median[1]) * _MILLISECONDS[median[2]])


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Waited 30 seconds in vain for {what}.")
        time.sleep(0.1)


def listening(process: psutil.Process) -> list[int]:
    connections = process.net_connections("tcp")
    return [each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN]


@contextmanager
def pinned(cores: dict[psutil.Process, int]) -> Iterator[None]:
    before = {process: process.cpu_affinity() for process in cores}
    for process, core in cores.items():
        process.cpu_affinity([core])
    try:
        yield
    finally:
        for process, allowed in before.items():
            process.cpu_affinity(allowed)


class Bench:
    def __init__(self, home: Path, skybus: Installation, runs: int, seconds: int) -> None:
        self._home, self._skybus, self._runs, self._seconds = home, skybus, runs, seconds
        (home / "large").write_bytes(bytes(2**20))

    def configure(self, **settings: object) -> None:
        (draft := self._home / "draft").write_text(json.dumps({"serve": settings}))
        draft.replace(self._home / "config.yaml")

    def workers(self) -> list[psutil.Process]:
        supervisor = json.loads(self._skybus.run("api", "info", "-o", "json"))["pids"]["supervisor"]
        below = psutil.Process(supervisor).children(recursive=True)
        return [p for p in psutil.process_iter(["cmdline"]) if p in below and _is_worker(p)]

    @contextmanager
    def service(self, name: str) -> Iterator[tuple[str, psutil.Process]]:
        """Gives its endpoint, and its replica's process."""
        folder = self._nginx_folder(name, ORIGIN.replace("LARGE", str(self._home / "large")))
        run = f"""cd {shlex.quote(str(folder))}
            sed "s/:PORT;/:$SKYBUS_SERVE_PORT;/" draft.conf > nginx.conf
            exec {shlex.join(_nginx_command(folder))}"""
        service = {"readiness_probe": "/", "ports": 8080, "replicas": 1}
        task = {"resources": {"infra": "local"}, "service": service, "run": run}
        (folder / "task.yaml").write_text(json.dumps(task))
        try:
            self._skybus.run("serve", "up", "-y", "--wait", "-n", name, str(folder / "task.yaml"))
            url = self._skybus.run("serve", "status", name, "--endpoint").strip()
            yield url, psutil.Process(int((folder / "nginx.pid").read_text()))
        finally:
            self._skybus.run("serve", "down", "-y", "--all")

    @contextmanager
    def nginx_proxy(self, origin: str) -> Iterator[tuple[str, psutil.Process]]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = PROXY.replace("ORIGIN", urlsplit(origin).netloc).replace("PORT", str(port))
        folder = self._nginx_folder("proxy", server)
        (folder / "draft.conf").rename(folder / "nginx.conf")
        with subprocess.Popen(_nginx_command(folder)) as nginx:
            try:
                process = psutil.Process(nginx.pid)
                wait_for("nginx to listen", lambda: listening(process))
                yield f"http://127.0.0.1:{port}", process
            finally:
                nginx.terminate()

    def _nginx_folder(self, name: str, server: str) -> Path:
        (folder := self._home / f"nginx-{name}").mkdir()
        text = NGINX.replace("SERVER", server).replace("FOLDER", str(folder))
        (folder / "draft.conf").write_text(text)
        return folder

    def _load(self, urls: dict[str, str], path: str, connections: int) -> dict[str, list[Run]]:
        """They take turns, so that a busy moment of the machine falls on all alike."""
        rounds = [
            {name: wrk(url + path, connections, self._seconds) for name, url in urls.items()}
            for _ in range(self._runs)
        ]
        return {name: [each[name] for each in rounds] for name in urls}

    def rates(self, urls: dict[str, str], target: float | None = None) -> None:
        print("  Thousands of requests a second, at 32 connections")
        for name, runs in self._load(urls, "/", 32).items():
            own = target if name == "Skybus" else None
            rates = [run.per_second / 1000 for run in runs]
            report(f"    {name}", rates, own and own / 1000, "k/s", higher_is_better=True)

    def latencies(self, urls: dict[str, str], target: float | None = None) -> None:
        print("  Median latency, on one connection")
        loads = self._load(urls, "/", 1)
        alone = loads.pop("the replica alone")
        report("    the replica alone", [run.median_ms for run in alone], None, "ms")
        for name, runs in loads.items():
            added = [run.median_ms - base.median_ms for run, base in zip(runs, alone, strict=True)]
            report(f"    added by {name}", added, target if name == "Skybus" else None, "ms")

    def large_bodies(self, urls: dict[str, str]) -> None:
        print("  GiB a second, in answers of 1 MiB at 8 connections")
        for name, runs in self._load(urls, "/large", 8).items():
            report(f"    {name}", [run.per_second / 1024 for run in runs], None, "/s")


def _is_worker(process: psutil.Process) -> bool:
    return "skybus_serve.proxy" in (process.info["cmdline"] or ())


def _nginx_command(folder: Path) -> list[str]:
    return [program("nginx"), "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]


def _url_of(origin: psutil.Process) -> str:
    return f"http://127.0.0.1:{listening(origin)[0]}"


def measure(bench: Bench, ours: int, theirs: int) -> None:
    with (
        bench.service("direct") as (url, origin),
        bench.nginx_proxy(_url_of(origin)) as (nginx_url, nginx),
    ):
        urls = {"the replica alone": _url_of(origin), "nginx": nginx_url, "Skybus": url}
        (worker,) = bench.workers()
        print("One worker on one core; wrk and the replica on another")
        with pinned({worker: ours, nginx: ours, origin: theirs, psutil.Process(): theirs}):
            bench.rates(urls, 4000)
            bench.latencies(urls, 0.5)
            bench.large_bodies(urls)
        print("Two workers, nothing pinned")
        bench.configure(workers=2)
        wait_for("a second worker", lambda: sum(bool(listening(p)) for p in bench.workers()) == 2)
        bench.rates({"Skybus": url})
    bench.configure(always_link=True)
    wait_for("the second worker to retire", lambda: len(bench.workers()) == 1)
    with bench.service("linked") as (url, origin):
        print("Through the node's link, one worker, nothing pinned")
        bench.rates({"Skybus": url})
        bench.latencies({"the replica alone": _url_of(origin), "Skybus": url})
        bench.large_bodies({"Skybus": url})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="of each run of wrk")
    options = parser.parse_args()
    if min(options.runs, options.seconds) < 1:
        parser.error("--runs and --seconds must be 1 or more")
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise SystemExit("This benchmark pins processes, so it needs Linux and two cores.")
    program("wrk")
    nginx = subprocess.run([program("nginx"), "-v"], capture_output=True, text=True).stderr
    machine = f"{os.cpu_count()} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f}"
    versions = f"Python {platform.python_version()}, {nginx.split(': ')[-1].strip()}"
    print(f"{machine}, {versions}; medians of {options.runs} runs of {options.seconds} s")
    with (
        tempfile.TemporaryDirectory(prefix="skybus-bench-") as home,
        closing(Installation(home)) as skybus,
    ):
        measure(Bench(Path(home), skybus, options.runs, options.seconds), *cores[:2])


if __name__ == "__main__":
    main()
