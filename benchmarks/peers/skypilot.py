"""SkyPilot's default local server, with no cluster; its optimizer; and its load balancer.

The server goes through the same measurements as in `commands`. A status call is `POST /status` and
then `GET /api/get`. A restart lasts from the start of `sky api start --foreground` until `status`
has ended. A command is run twice, and it idles for 20 seconds.

Plans are `Optimizer.optimize`, timed in its own process with no API between, over the same price
lists: 2 runs. The load balancer is its own process, with a stand-in for its controller, under the
load of `balancer`, in one run of 5 seconds. Slurm is left out: each launch there downloads a Python
and its packages, and the namespace has no route to them.
"""

import json
import shutil
import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil

from benchmarks import balancer, plans
from benchmarks.harness import web
from benchmarks.harness.calling import Caller
from benchmarks.harness.comparing import Contender, compare, expect_items
from benchmarks.harness.figures import Figure
from benchmarks.harness.machine import price_lists
from benchmarks.peers import sandbox
from benchmarks.peers.daemon import Daemon

program = partial(sandbox.program, sandbox.PEERS["skypilot"])


def status_call(caller: Caller) -> None:
    caller.call(
        "POST", "/status", {"env_vars": {"SKYPILOT_USER_ID": "ann", "SKYPILOT_USER": "ann"}}
    )
    request_id = caller.last_headers["X-Skypilot-Request-ID"]
    answer = json.loads(caller.call("GET", f"/api/get?request_id={request_id}"))
    expect_items(json.loads(answer["return_value"]), 0)


def serving(folder: Path, *, quick: bool) -> Iterator[Figure]:
    sky = program("sky", folder / "server")
    with Daemon(sky, ["api", "start", "--foreground"], 46580, "/api/health") as server:
        connect, restart = partial(Caller, server.endpoint, {}), partial(server.restart, "status")
        who = Contender(sky, "status", connect, status_call, server.family, restart)
        yield from compare(
            who, runs=1 if quick else 2, idle_seconds=2 if quick else 20, quick=quick
        )


def planning(folder: Path, *, quick: bool) -> Iterator[Figure]:
    python = program("python", home := folder / "plans")
    shutil.copytree(price_lists(), home / ".sky/catalogs/v8")
    # Its chain of `cpus: 4+` would take minutes.
    cases = {name: text for name, (text, _) in list(plans.CASES.items())[: 1 if quick else 3]}
    script = Path(__file__).with_name("skypilot_plans.py")
    python.run("-P", str(script), json.dumps(cases), str(1 if quick else 2), str(home / "times"))
    for name, times in json.loads((home / "times").read_text()).items():
        yield Figure(name, times, "ms")


def balancing(folder: Path) -> Iterator[Figure]:
    # One longer run, or it would still be at the requests that the last one left behind.
    load, (ours, theirs) = balancer.Load(runs=1, seconds=5), web.two_cores()

    class Controller(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"replica_info": {web.url_of(origin): {}}}).encode())

        def log_message(self, *_: object) -> None:
            pass

    with (
        web.nginx(folder / "replica", web.ORIGIN) as origin,
        HTTPServer(("127.0.0.1", 0), Controller) as controller,
    ):
        threading.Thread(target=controller.serve_forever, daemon=True).start()
        words = ["-m", "sky.serve.load_balancer", "--load-balancer-port", "30001"]
        words += ["--controller-addr", f"http://127.0.0.1:{controller.server_port}"]
        with (
            Daemon(program("python", folder / "balancer"), words, 30001, "/") as proxy,
            web.pinned({proxy.family().root: ours, origin: theirs, psutil.Process(): theirs}),
        ):
            urls = {balancer.OURS: proxy.endpoint}
            yield from load.latencies({balancer.ALONE: web.url_of(origin), **urls})
            for connections in 1, 32, 128:
                yield from load.rates(urls, connections)
        controller.shutdown()


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    yield from serving(folder, quick=quick)
    yield from planning(folder, quick=quick)
    yield from balancing(folder)
