"""wrk, which makes load, and nginx, which is a replica or a proxy."""

import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness.figures import Failed, Skipped, wait_for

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
  location = /large { alias FOLDER/large; }
}"""
_MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


@dataclass
class Run:
    per_second: float
    median_ms: float


def program(name: str) -> str:
    if path := shutil.which(name, path=SEARCH_PATH):
        return path
    raise Skipped(f"It needs {name}. On Debian: apt-get install wrk nginx-light")


def wrk(url: str, connections: int, seconds: int) -> Run:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "--latency"]
    done = subprocess.run([program("wrk"), *options, url], capture_output=True, text=True)
    rate = re.search(r"Requests/sec:\s+([\d.]+)", done.stdout)
    median = re.search(r"50%\s+([\d.]+)(us|ms|s)", done.stdout)
    has_errors = done.returncode or re.search("Socket errors|Non-2xx", done.stdout)
    if has_errors or not (rate and median and float(rate[1])):
        raise Failed(f"Requests to {url} failed:\n{done.stdout}{done.stderr}")
    return Run(float(rate[1]), float(median[1]) * _MILLISECONDS[median[2]])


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


def two_cores() -> list[int]:
    """One for a proxy, and one for wrk and the replica."""
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise Skipped("It pins processes, so it needs two cores.")
    return cores[:2]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def prepare_nginx(folder: Path, server: str) -> list[str]:
    """Returns the command that starts it, once PORT in its nginx.conf is a number."""
    folder.mkdir()
    (folder / "large").write_bytes(bytes(2**20))
    (folder / "nginx.conf").write_text(
        NGINX.replace("SERVER", server).replace("FOLDER", str(folder))
    )
    return [program("nginx"), "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]


@contextmanager
def nginx(folder: Path, server: str) -> Iterator[psutil.Process]:
    command = prepare_nginx(folder, server.replace("PORT", str(free_port())))
    with subprocess.Popen(command) as started:
        try:
            process = psutil.Process(started.pid)
            wait_for("nginx to listen", lambda: listening(process))
            yield process
        finally:
            started.terminate()


def url_of(process: psutil.Process) -> str:
    return f"http://127.0.0.1:{listening(process)[0]}"
