"""A real Prometheus: the one that is installed, or else Debian's, unpacked and not installed."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from tests.waiting import until

DEPLOY = Path(__file__).parents[2] / "deploy"
CACHE = Path(__file__).parents[2] / ".venv/prometheus"


def programs(scratch):
    """The folder that has `prometheus` and `promtool`. Fetching them needs no root."""
    if (found := shutil.which("promtool")) and Path(found).with_name("prometheus").exists():
        return Path(found).parent
    if (CACHE / "complete").exists():
        return CACHE / "usr/bin"
    if not shutil.which("apt-get"):
        pytest.skip("this needs prometheus and promtool on PATH, or apt-get to fetch them")
    (scratch / "lists/partial").mkdir(parents=True)
    own_lists = ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]

    def apt(*words):
        return subprocess.run(
            ["apt-get", "-qq", *words], cwd=scratch, capture_output=True, text=True
        )

    if apt("download", "prometheus").returncode:
        apt(*own_lists, "update")
        if (last := apt(*own_lists, "download", "prometheus")).returncode:
            pytest.skip(f"Debian's prometheus cannot be fetched: {last.stderr.strip()}")
    CACHE.mkdir(parents=True, exist_ok=True)
    subprocess.run(["dpkg-deb", "--extract", *scratch.glob("*.deb"), CACHE], check=True)
    (CACHE / "complete").touch()
    return CACHE / "usr/bin"


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **query):
        answer = self._http.get(f"/api/v1/{path}", params=query).json()
        assert answer["status"] == "success", (query, answer)
        return answer["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]


@contextmanager
def scraping(folder, scratch, address_of):
    """With the Compose file's configuration, but for its pace and the services' addresses."""
    config = yaml.safe_load((DEPLOY / "prometheus/compose.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    for group in (group for job in config["scrape_configs"] for group in job["static_configs"]):
        group["targets"] = [address_of(target.partition(":")[0]) for target in group["targets"]]
    (scratch / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [folder / "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command += ["--web.listen-address=127.0.0.1:0", "--log.level=warn"]

    def port():
        assert process.poll() is None, "Prometheus exited"
        sockets = psutil.Process(process.pid).net_connections()
        return next((each.laddr.port for each in sockets if each.status == "LISTEN"), None)

    def is_ready():
        with suppress(httpx.TransportError):
            return http.get("/-/ready").status_code == 200

    with subprocess.Popen(command, cwd=scratch, env={}) as process:
        try:
            url = f"http://127.0.0.1:{until(port)}"
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                until(is_ready)
                yield Prometheus(http)
        finally:
            process.kill()
