"""What the Helm chart renders. The API server checks it, but nothing is installed."""

import re
from importlib.metadata import version

import pytest
import yaml

from skybus_shared.runtime import database, nats_accounts
from skybus_standalone.services import ROLES
from tests.infra.helm.cluster import CHART
from tests.infra.helm.image import ROOT

PROCESSES = {*ROLES, "load-balancer"}
LEAST = {
    "image": {"repository": "registry.example/skybus"},
    "postgres": {"host": "postgres.example"},
    "nats": {"servers": ["tls://a.example:4222", "tls://b.example:4222"]},
    "objectStore": {"url": "s3://bucket/skybus"},
    "secrets": {"existing": "own"},
}
PEER = [{"namespaceSelector": {"matchLabels": {"team": "platform"}}}]
MOST = LEAST | {
    "postgres": LEAST["postgres"] | {"caSecret": "postgres-ca"},
    "nats": LEAST["nats"] | {"subscriberServer": "tls://nats.example:4222", "replicas": 3},
    "objectStore": {"url": "gs://bucket", "googleSecret": "google"},
    "config": {"serve": {"first_port": 31000}, "stray_grace_seconds": 31_000_000},
    "configFiles": {"rules.py": "class Policy:\n\t'''a: \"b\" {{ c }}'''\n"},
    "signIn": {"secret": "sign-in"},
    "providers": {"envSecret": "cloud-keys", "filesSecret": "cloud-files"},
    "jobs": {"namespaces": ["kube-node-lease", "kube-public"], "createNamespaces": False},
    "tls": {"secret": "served"},
    "ingress": {"host": "skybus.example", "className": "nginx", "tlsSecret": "public"},
    "networkPolicy": {"gatewayFrom": PEER, "metricsFrom": PEER},
    "defaults": {
        "env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://c:4318"},
        "nodeSelector": {"a": "b"},
    },
    "services": {"alerts": {"replicas": 1, "env": {"SKYBUS_LOG_LEVEL": "debug"}}},
}


def template(bed, values, *options):
    return bed.helm("template", "team", CHART, "--namespace=default", *options, values=values)


def rendered(bed, values):
    done = template(bed, values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def of_kind(objects, kind):
    named = ((each["metadata"]["name"], each) for each in objects if each["kind"] == kind)
    return {name.removeprefix("team-skybus-"): each for name, each in named}


@pytest.fixture(scope="module")
def most(chart_bed):
    return rendered(chart_bed, MOST)


def test_the_api_server_accepts_every_object_and_each_process_has_its_replicas(chart_bed, most):
    listed = {"apiVersion": "v1", "kind": "List", "items": most}
    chart_bed.kubectl("create", "--dry-run=server", "--validate=strict", "-f-", given=listed)
    replicas = {
        name: each["spec"]["replicas"] for name, each in of_kind(most, "Deployment").items()
    }
    assert replicas == dict.fromkeys(PROCESSES, 2) | {"alerts": 1}
    assert of_kind(most, "PodDisruptionBudget").keys() == PROCESSES - {"alerts"}


def test_a_gateway_is_not_killed_before_its_calls_have_had_their_time(chart_bed, most):
    def times(objects):
        pod = of_kind(objects, "Deployment")["gateway"]["spec"]["template"]["spec"]
        variables = pod["containers"][0]["env"]
        [given] = [each["value"] for each in variables if each["name"] == "SKYBUS_STOP_SECONDS"]
        return given, pod["terminationGracePeriodSeconds"]

    longer = MOST | {"services": {"gateway": {"env": {"SKYBUS_STOP_SECONDS": "100"}}}}
    assert times(most) == ("15", 50)
    assert times(rendered(chart_bed, longer)) == ("100", 135)


def test_each_process_is_given_only_its_own_credentials(most):
    def given(pod):
        [container] = pod["containers"]
        keys = (each.get("valueFrom", {}).get("secretKeyRef") for each in container["env"])
        whole = [each["secretRef"]["name"] for each in container["envFrom"]]
        whole += [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each]
        return {each["key"] for each in keys if each} | set(whole)

    gateway = {"SKYBUS_ADMIN_TOKEN", "SKYBUS_SECRET_KEY", "SKYBUS_OLD_SECRET_KEYS"}
    gateway |= {"oidcClientSecret", "proxySecret", nats_accounts.password_variable("subscriber")}
    more = {
        "gateway": {"google", *gateway},
        "provisioner": {"google", "cloud-keys", "cloud-files", "SKYBUS_PROVIDER_SSH_SEED"},
        "optimizer": {"google"},
        "log-aggregator": {"google"},
    }
    for name, deployment in of_kind(most, "Deployment").items():
        own = {"served", "postgres-ca", nats_accounts.password_variable(name), *more.get(name, ())}
        if name in ROLES:
            own.add(f"SKYBUS_POSTGRES_{name.upper().replace('-', '_')}_PASSWORD")
            assert f"postgresql://skybus_{database.SCHEMAS[name]}:" in str(deployment)
        assert given(deployment["spec"]["template"]["spec"]) == own, name


def test_make_secrets_makes_every_key_that_an_existing_secret_needs(most):
    wanted = set(re.findall(r"'key': '(SKYBUS_\w+)'}", str(most)))
    made = set(re.findall(r"\$\{(\w+):\?", (ROOT / "docker-compose.yml").read_text()))
    assert made - wanted == {
        "SKYBUS_GRAFANA_PASSWORD",
        "SKYBUS_OBJECTS_PASSWORD",
        "SKYBUS_POSTGRES_ADMIN_PASSWORD",
    }
    assert wanted < made


def test_only_the_provisioner_has_rights_and_they_are_those_of_the_manual(most):
    manual = (ROOT / "docs/kubernetes.md").read_text().split("```yaml")
    rules = yaml.safe_load(next(b for b in manual if "kind: Role" in b).split("```")[0])["rules"]
    roles = {
        each["metadata"]["namespace"]: each["rules"] for each in most if each["kind"] == "Role"
    }
    assert roles == dict.fromkeys(MOST["jobs"]["namespaces"], rules)
    [wide] = of_kind(most, "ClusterRole").values()
    assert wide["rules"] == [
        {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}
    ]
    holders = {subject["name"] for each in most for subject in each.get("subjects", ())}
    assert holders == {"team-skybus-provisioner"}


def test_the_config_and_its_files_arrive_intact(most):
    files = of_kind(most, "ConfigMap")["config"]["data"]
    assert yaml.safe_load(files.pop("config.yaml")) == MOST["config"]
    assert files == MOST["configFiles"]


def test_only_the_api_and_the_endpoints_are_published(most):
    services = of_kind(most, "Service")
    assert {
        name: [p.get("targetPort", p["port"]) for p in services[name]["spec"]["ports"]]
        for name in services
    } == {
        "gateway": ["api"],
        "load-balancer": list(range(31000, 31020)),
    }
    assert {
        name: each["spec"]["ingress"] for name, each in of_kind(most, "NetworkPolicy").items()
    } == {
        "team-skybus": [{"ports": [{"port": 46591}], "from": PEER}],
        "gateway": [{"ports": [{"port": 46590}], "from": PEER}],
        "load-balancer": [{"ports": [{"port": 31000, "endPort": 31019}]}],
    }


def test_a_server_can_be_stopped_and_can_do_without_rights(chart_bed):
    values = LEAST | {"stopped": True, "jobs": {"enabled": False}}
    objects = rendered(chart_bed, values | {"postgres": {"host": "a", "adminSecret": ""}})
    assert not [each for each in objects if "Role" in each["kind"] or each["kind"] == "Namespace"]
    specs = [each["spec"] for each in of_kind(objects, "Deployment").values()]
    assert {
        (s["replicas"], s["template"]["spec"]["automountServiceAccountToken"]) for s in specs
    } == {(0, False)}
    assert "SKYBUS_ADMIN_DATABASE_URL" not in str(objects)


REFUSALS = {
    "a misspelt key": ({"defaults": {"replica": 3}}, "replica"),
    "no Postgres": ({"postgres": {}}, "postgres/host"),
    "a password in an address": ({"nats": {"servers": ["nats://a:b@c"]}}, "nats/servers"),
    "a folder for objects": ({"objectStore": {"url": "/data"}}, "objectStore/url"),
    "jobs beside the secrets": ({"jobs": {"namespaces": ["a", "default"]}}, "release's own"),
    "sharing the provisioner's rights": (
        {"services": {"provisioner": {"alsoRuns": ["alerts"]}}},
        "alsoRuns",
    ),
    "a service in two places": (
        {"services": {name: {"alsoRuns": ["alerts"]} for name in ("gateway", "billing")}},
        "twice",
    ),
    "settings that would be ignored": (
        {"services": {"gateway": {"alsoRuns": ["alerts"]}, "alerts": {"replicas": 3}}},
        "has no pods",
    ),
    "generating with no cluster to ask": ({"secrets": {}}, "Set secrets.existing"),
    "a monitor that is kept out": ({"metrics": {"podMonitor": {"enabled": True}}}, "metricsFrom"),
    "endpoints over /metrics": ({"config": {"serve": {"first_port": 46580}}}, "46591"),
}


@pytest.mark.parametrize(("change", "cause"), REFUSALS.values(), ids=list(REFUSALS))
def test_bad_values_are_refused_with_their_cause(chart_bed, change, cause):
    done = template(chart_bed, LEAST | change)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_chart_passes_lint_and_has_the_packages_version(chart_bed):
    monitor = {"metrics": {"podMonitor": {"enabled": True}}}
    done = chart_bed.helm("lint", "--strict", CHART, values=MOST | monitor)
    assert done.returncode == 0, done.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("skybus")
