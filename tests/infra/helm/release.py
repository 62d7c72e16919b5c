"""One installation of the chart, with TLS on every connection."""

import base64
import ssl

import httpx

from tests.infra.helm.cluster import CHART
from tests.infra.helm.outside import ADMIN, ADMIN_PASSWORD

SERVER, JOBS = "skybus", "skybus-jobs"
# Each process takes seconds of a core to start, so six share one.
GUESTS = ["optimizer", "serve-controller", "log-aggregator", "billing", "alerts"]
SERVICES = {
    "job-controller": {"replicas": 1, "alsoRuns": GUESTS},
    "load-balancer": {"replicas": 1},
}
POLICY = """
from skybus.policy import Policy, Refuse

class Rules(Policy):
    def review(self, request):
        if request.target == "forbidden":
            raise Refuse("The mounted policy says no.")
        return request
"""


class Release:
    def __init__(self, bed, outside):
        self.bed, self.outside = bed, outside
        store = outside.buckets.settings()
        self._store_keys = {
            "accessKeyId": store["SKYBUS_OBJECT_STORE_ACCESS_KEY_ID"],
            "secretAccessKey": store["SKYBUS_OBJECT_STORE_SECRET_ACCESS_KEY"],
        }
        self.values = {
            "image": {"repository": "localhost/skybus", "tag": "first"},
            "postgres": {"host": outside.host, "caSecret": "tls"},
            "nats": {
                "servers": [f"tls://{outside.host}:4222"],
                "caSecret": "tls",
                "clientSecret": "tls",
            },
            "objectStore": {
                "url": store["SKYBUS_OBJECT_STORE"],
                "endpoint": store["SKYBUS_OBJECT_STORE_ENDPOINT"],
                "secret": "objects",
                "caSecret": "tls",
            },
            "tls": {"secret": "tls"},
            "gateway": {"service": {"type": "NodePort"}},
            "config": {
                **bed.settings(),
                "prices": {"refresh_hours": 0},
                "admin_policy": "rules.Rules",
            },
            "configFiles": {"rules.py": POLICY},
            "defaults": {"resources": {"requests": {"cpu": "10m"}}},
            "services": SERVICES,
        }
        self.trust = ssl.create_default_context(cafile=outside.folder / "ca.crt")

    def install(self):
        self.bed.kubectl("create", "namespace", SERVER)
        self.bed.kubectl(
            "label", "namespace", SERVER, "pod-security.kubernetes.io/enforce=restricted"
        )
        names = "ca.crt", "tls.crt", "tls.key"
        for name, content in {
            "skybus-postgres": {"username": ADMIN, "password": ADMIN_PASSWORD},
            "skybus-nats": self.outside.nats_passwords,
            "objects": self._store_keys,
            "tls": {name: (self.outside.folder / name).read_text() for name in names},
        }.items():
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
            self.bed.kubectl("-n", SERVER, "create", "-f-", given=secret | {"stringData": content})
        self.notes = self.upgrade("--install").stdout
        [service] = self.bed.items(
            SERVER, "services", "--field-selector=metadata.name=skybus-gateway"
        )
        self.url = f"https://{self.bed.node}:{service['spec']['ports'][0]['nodePort']}"
        self.token = self.secrets()["skybus-admin-token"]["value"]

    def try_upgrade(self, *options):
        words = ["upgrade", "skybus", CHART, "-n", SERVER, "--wait", "--timeout=4m", *options]
        return self.bed.helm(*words, values=self.values)

    def upgrade(self, *options):
        done = self.try_upgrade(*options)
        assert done.returncode == 0, done.stderr + self.logs()
        return done

    def pods(self):
        return self.bed.items(
            SERVER, "pods", "-l", "app.kubernetes.io/component notin (migration, admin)"
        )

    def pod_names(self):
        return {pod["metadata"]["name"] for pod in self.pods()}

    def logs(self):
        every = ["-l", "app.kubernetes.io/name=skybus", "--max-log-requests=50", "--ignore-errors"]
        return self.bed.kubectl("-n", SERVER, "logs", *every, "--prefix", "--tail=-1")

    def secrets(self):
        found = self.bed.items(SERVER, "secrets", "-l", "app.kubernetes.io/name=skybus")
        return {
            each["metadata"]["name"]: {
                k: base64.b64decode(v).decode() for k, v in each["data"].items()
            }
            for each in found
        }

    def inside(self, service, *command):
        return self.bed.kubectl("-n", SERVER, "exec", f"deploy/skybus-{service}", "--", *command)

    def get(self, path):
        """On a new connection, which may go to any replica."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.get(
            self.url + path, headers=headers, verify=self.trust, trust_env=False, timeout=60
        )

    def remove(self):
        self.bed.helm("uninstall", "skybus", "-n", SERVER)
        self.bed.kubectl("delete", "namespace", SERVER, JOBS, "--wait=false", "--ignore-not-found")
