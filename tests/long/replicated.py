"""Two replicas of every process, each with a home of its own, on three NATS servers with TLS."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import nats.errors
import psutil

from skybus_shared.home import Home
from skybus_shared.runtime.nats_rights import BALANCER, RIGHTS
from tests.backends import Backends
from tests.certificates import Authority
from tests.nats_servers import client_settings, secure_servers
from tests.ports import held_port
from tests.system.deployment import Deployment
from tests.system.forks import run_forked
from tests.waiting import until

KINDS = list(RIGHTS)
HOSTS = {f"{BALANCER}.a": "127.0.0.1", f"{BALANCER}.b": "127.0.0.2"}


def kind_of(name):
    return name.partition(".")[0]


class Replicated(Deployment):
    """A replica is KIND.a or KIND.b. As a pod does, it comes back with a new name and no files."""

    def __init__(self, folder, **environ):
        authority = Authority(folder / "tls")
        super().__init__(folder, **client_settings(authority), **environ)
        self.backends = Backends(folder / "backends", secure_servers(authority, 3))
        self.instances = {}
        self._lives = itertools.count()
        self._ports = ExitStack()
        self._health_ports = {}

    def __exit__(self, *error):
        for name in HOSTS.keys() & self.processes.keys():
            self.kill(name)
        with self._ports:
            super().__exit__(*error)

    def start_all(self):
        environ = super().environment("init") | {"SKYBUS_NATS_REPLICAS": "3"}
        with ThreadPoolExecutor() as threads:
            for code, _, said in threads.map(run_forked, [["run", "init"]] * 2, [environ] * 2):
                assert code == 0, said
        self.start(*(f"{kind}.{letter}" for kind in KINDS for letter in "ab"))

    def spawn(self, name):
        # The gateways take turns on one socket, as they would behind one address.
        self.url("gateway")
        super().spawn(name, [kind_of(name)], listener="gateway" if "gateway" in name else None)

    def environment(self, name):
        self.instances[name] = instance = f"{name}.{next(self._lives)}"
        home = Home(self.folder / "homes" / instance)
        home.create()
        for cloud in "local", "sim":  # These stand for machines, which outlive any replica.
            (self.home.providers / cloud).mkdir(exist_ok=True)
            (home.providers / cloud).symlink_to(self.home.providers / cloud)
        self._health_ports[name] = self._ports.enter_context(held_port())
        own = f"SKYBUS_{kind_of(name).upper().replace('-', '_')}_"
        environ = {
            key: value
            for key, value in super().environment(name).items()
            if key.startswith(own) or not key.endswith(("_NATS_URL", "_DATABASE_URL"))
        }
        return environ | {
            "SKYBUS_HOME": str(home.root),
            "SKYBUS_INSTANCE": instance,
            "SKYBUS_CONFIG": str(self.home.config_file),
            "SKYBUS_OBJECT_STORE": str(self.home.objects),
            "SKYBUS_SECRET_KEY": "a key that every gateway of this test has",
            "SKYBUS_METRICS_LISTEN": f"127.0.0.1:{self._health_ports[name]}",
            "SKYBUS_SERVE_HOST": HOSTS.get(name, ""),
        }

    def health_url(self, name):
        return f"http://127.0.0.1:{self._health_ports[name]}"

    def is_ready(self, name):
        assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.health_url(name)}/readyz", timeout=5).status_code == 200

    def kill(self, name):
        """A load balancer's workers go with it, as they do in a container."""
        workers = psutil.Process(self.processes[name].pid).children() if name in HOSTS else []
        super().kill(name)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    def holder(self, schema, kind, key=None):
        """The replica that has this lease, or the oldest key of this kind."""
        statement = f"""
            SELECT holder FROM {schema}.leases
            WHERE kind = $1 AND key = coalesce($2, key) AND holder IS NOT NULL ORDER BY key
        """
        return until(lambda: self.sql(statement, kind, key))[0]["holder"].rpartition(".")[0]

    def gateway_with_most_callers(self):
        port = httpx.URL(self.url("gateway")).port

        def callers(name):
            connections = psutil.Process(self.processes[name].pid).net_connections("tcp")
            return sum(each.laddr.port == port for each in connections)

        return max(("gateway.a", "gateway.b"), key=callers)

    def copies(self, stream):
        """Its leader's name, and those of the other servers that have all of it."""
        with suppress(nats.errors.Error, TimeoutError):
            cluster = self.with_jetstream(lambda js: js.stream_info(stream)).cluster
            followers = [each.name for each in cluster.replicas or () if each.current]
            return [cluster.leader, *followers] if cluster.leader else []
        return []

    def leader_of(self, stream):
        name = until(lambda: self.copies(stream))[0]
        [node] = [n for n in self.backends.nats_nodes if name in psutil.Process(n.pid).cmdline()]
        return node
