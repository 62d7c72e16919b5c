"""The services as `skybus run` processes that nothing restarts, on a real Postgres and NATS."""

import os
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import yaml

from skybus import Client, NotFoundError, Task
from skybus_provisioner.providers.protocol import ProviderContext
from skybus_provisioner.providers.sim import SimProvider
from skybus_provisioner.providers.sim.settings import SimSettings
from skybus_shared.environment import HOST_VARIABLES, select
from skybus_shared.home import Home
from skybus_shared.link.leftovers import end_processes
from tests.backends import Backends
from tests.client.shell import Shell
from tests.system.backstage import Backstage, run_apart
from tests.system.forks import Fork
from tests.waiting import until

SERVICES = (
    "gateway",
    "optimizer",
    "provisioner",
    "job-controller",
    "serve-controller",
    "log-aggregator",
)
ALL_BUT_PROVISIONER = tuple(name for name in SERVICES if name != "provisioner")
TOKEN = "a-token-for-tests"
CONFIG = """
cancel_grace_seconds: 1
autostop_away_seconds: 1
workspaces: {other: {}}
local: {gpus: {H100: 4}}
retry_until_up_seconds: 0.2
prices: {refresh_hours: 0}
shortages: {capacity_seconds: 0, quota_seconds: 0, preemption_seconds: 0}
"""
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the usual ones takes long.


class Deployment(Backstage):
    def __init__(self, folder, **environ):
        super().__init__(Backends(folder / "backends"), environ)
        self.folder = folder
        self.home = Home(folder / "home")
        self.home.create()
        self.home.config_file.write_text(CONFIG)
        self.processes = {}
        self._listeners = {}
        self._services = {}
        self._clients = []

    def __enter__(self):
        super().__enter__()
        admin = self.caller("tester", TOKEN)
        self.client, self.http = admin.client, admin.http
        return self

    def __exit__(self, *error):
        for name in list(self.processes):
            self.kill(name)
        for home in self.node_homes():
            end_processes(home)
        for resource in (*self._clients, *self._listeners.values()):
            resource.close()
        super().__exit__(*error)
        assert not self.backends.denials()

    def node_homes(self):
        return [
            *self.home.providers.glob("local/*/home"),
            *self.home.providers.glob("*/machines/*/home"),
        ]

    def configure(self, **sections):
        """Lays these over the usual config.yaml, in one step."""
        draft = self.home.config_file.with_suffix(".draft")
        draft.write_text(yaml.safe_dump(yaml.safe_load(CONFIG) | sections))
        draft.replace(self.home.config_file)

    def user(self, name, role="user", workspaces=("default",)):
        """A user, made anew if the name was used before, with a token and clients."""
        self.http.delete(f"/v1/users/{name}")
        terms = {"name": name, "role": role, "workspaces": list(workspaces)}
        self.http.post("/v1/users", json=terms).raise_for_status()
        token = self.http.post("/v1/tokens", json={"user": name}).json()["token"]
        return self.caller(name, token, next(iter(workspaces), "default"))

    def caller(self, name, token, workspace="default"):
        client = Client(self.url("gateway"), token, workspace=workspace, retry_for=90)
        http = httpx.Client(
            base_url=self.url("gateway"),
            headers={"Authorization": f"Bearer {token}"},
            timeout=90,
            trust_env=False,
            verify=_NO_AUTHORITIES,
        )
        self._clients += client, http
        return SimpleNamespace(name=name, token=token, client=client, http=http)

    def shell(self, folder, cwd=None):
        """The command, signed in as the admin, with a home of its own in `folder`."""
        shell = Shell(folder / "client-home", cwd or folder)
        shell.env |= {"SKYBUS_ENDPOINT": self.url("gateway"), "SKYBUS_TOKEN": TOKEN}
        return shell

    def assert_never_told(self, *words):
        """In an event, or in a service's log."""
        told = b"".join(message.data for message in self.stream("SKYBUS_EVENTS")).decode()
        told += "".join(log.read_text() for log in self.folder.glob("*.log"))
        assert not [each for each in words if each in told]

    def simulate(self, use, cloud="sim"):
        """Calls the simulated cloud behind the provisioner's back, and with no faults."""
        context = ProviderContext(SimSettings(), os.environ, self.home.providers / cloud)
        return run_apart(use(SimProvider(context)))

    def machines(self, *, ended=False, cloud="sim"):
        return self.simulate(lambda sim: sim.inventory(ended=ended), cloud)

    def url(self, name):
        # We hold each port, so that no other process can take it while its service is down.
        if name not in self._listeners:
            self._listeners[name] = socket.create_server(("127.0.0.1", 0))
        return f"http://127.0.0.1:{self._listeners[name].getsockname()[1]}"

    def environment(self, name):
        return {
            **select(os.environ, (*HOST_VARIABLES, "HOME")),
            **self.backends.environment(),
            "SKYBUS_UNSAFE_HOST_JOBS": "true",  # It is shared, and yet `local` and `sim` run jobs.
            **self._extra,
            "PYTHONPATH": str(Path(__file__).parent / "plugin"),
            "SKYBUS_HOME": str(self.home.root),
            "SKYBUS_INSTANCE": name,
            "SKYBUS_ADMIN_TOKEN": TOKEN,
            "SKYBUS_ADMIN_USER": "tester",
        }

    def spawn(self, name, services=None, program=None, listener=None, **more):
        """`name` names the process, and is the service that it runs unless `services` are given."""
        services = self._services[name] = services or self._services.get(name, [name])
        if listener:
            self._listeners[name] = self._listeners[listener]
        self.url(name)
        descriptor = self._listeners[name].fileno()
        environ = {**self.environment(name), "SKYBUS_LISTEN": f"fd://{descriptor}", **more}
        log_file = self.folder / f"{name}.log"
        # Some settings are read as a library loads, so a test of one gets a whole start.
        if not program and not more:
            self.processes[name] = Fork(services, environ, self._listeners[name], log_file)
            return
        with log_file.open("ab") as log:
            command = [sys.executable, *(program or ("-m", "skybus", "run")), *services]
            self.processes[name] = subprocess.Popen(
                command, env=environ, stdout=log, stderr=log, pass_fds=[descriptor]
            )

    def start(self, *names):
        for name in names:
            if name not in self.processes:
                self.spawn(name)
        for name in names:
            until(lambda name=name: self.is_ready(name))

    def is_ready(self, name):
        assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()
        with suppress(httpx.TimeoutException):
            return self.http.get(f"{self.url(name)}/readyz", timeout=5).status_code == 200

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def launch(self, cluster, text="run: ''", **overrides):
        request = self.client.launch(Task.from_yaml(text, **overrides), cluster)
        return request.jobs[0] if request.jobs else None

    def submit(self, cluster, command, **overrides):
        return self.client.exec(Task.from_command(command, **overrides), cluster).jobs[0]

    def finish(self, job, **options):
        """Waits for the job, and returns it with its output."""
        stream = self.client.logs(job.cluster, job.id, **options)
        output = b"".join(stream)
        return stream.job, output

    def output(self, job):
        return b"".join(self.client.logs(job.cluster, job.id, follow=False))

    def status(self, job):
        return self.client.job(job.cluster, job.id).status

    def node_home(self, cluster, index=0):
        return self.home.providers / "local" / self.client.cluster(cluster).nodes[index].id / "home"

    def agent(self, cluster, index=0):
        return psutil.Process(
            int((self.node_home(cluster, index) / ".skybus-agent/agent.pid").read_text())
        )

    def down_all(self):
        for cluster in self.client.status(all_users=True):
            with suppress(*[NotFoundError] * bool(cluster.managed_by)):  # Its job may come first.
                self.client.down(cluster.name)


def wait_for_file(path):
    """A shell line that holds a job until the test creates this file."""
    return f"until [ -e '{path}' ]; do sleep 0.05; done"
