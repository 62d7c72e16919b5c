"""The Helm chart, installed on a real cluster, with real Postgres and NATS outside it."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.client.shell import Shell
from tests.infra.helm import image
from tests.infra.helm.outside import Outside
from tests.infra.helm.release import JOBS, SERVER, Release
from tests.infra.scenarios import COUNTING, task
from tests.waiting import until

SCRAPE = """
import ssl, urllib.request
trust = ssl.create_default_context(cafile="/etc/skybus/tls/ca.crt")
trust.check_hostname = False
print(urllib.request.urlopen("https://127.0.0.1:46591/metrics", context=trust).read().decode())
"""


@pytest.fixture(scope="module")
def release(chart_bed, tmp_path_factory, server_folder):
    bed = chart_bed
    packed = image.pack(
        bed.cache / "python.tar",
        tmp_path_factory.mktemp("image"),
        "localhost/skybus",
        ["first", "second"],
    )
    bed.script("load", packed)
    packed.unlink()
    folder = server_folder("outside")
    with Outside(folder, bed.this_machine, bed.cache / "helm/bin", [bed.node]) as outside:
        release = Release(bed, outside)
        try:
            release.install()
            yield release
        finally:
            release.remove()


@pytest.fixture
def skybus(release, tmp_path):
    shell = Shell(tmp_path / "home", tmp_path)
    shell.env |= {
        "SKYBUS_ENDPOINT": release.url,
        "SKYBUS_TOKEN": release.token,
        "SSL_CERT_FILE": str(release.outside.folder / "ca.crt"),
        "NO_PROXY": release.bed.node,
    }
    return shell


@contextmanager
def calling_throughout(release):
    """Calls the gateway without retries, and fails if one call does."""
    ended = False

    def call():
        answer = release.get("/v1/clusters")
        assert answer.status_code == 200, answer.text
        return ended

    def keep_calling():
        while not call():
            time.sleep(0.25)

    with ThreadPoolExecutor(1) as threads:
        calls = threads.submit(keep_calling)
        try:
            yield
        finally:
            ended = True
        calls.result()


def test_a_job_runs_on_through_an_upgrade(release, skybus, tmp_path):
    def output():
        return release.get("/v1/clusters/steady/jobs/1/logs?follow=false").text

    (tmp_path / "work").mkdir()
    (tmp_path / "work/count.sh").write_text(COUNTING.replace("0.05", "0.2"))
    text = task(
        release.bed, "bash count.sh", workdir="work", resources={"cpus": 0.1, "memory": 0.2}
    )
    (tmp_path / "task.yaml").write_text(text)
    skybus("launch", "-c", "steady", "--detach-run", "task.yaml")
    until(lambda: " 2" in output())
    [job_pod] = release.bed.items(JOBS, "pods")
    old_pods, old_secrets = release.pod_names(), release.secrets()

    release.values["image"]["tag"] = "second"
    release.values["secrets"] = {"otherKeyVersions": [2]}
    with calling_throughout(release):
        release.upgrade()
        until(lambda: not release.pod_names() & old_pods)

    assert {pod["spec"]["containers"][0]["image"] for pod in release.pods()} == {
        "localhost/skybus:second"
    }
    secrets = release.secrets()
    assert secrets.pop("skybus-secret-key-2") not in old_secrets.values()
    assert secrets == old_secrets
    # A new provisioner carries this, and the upload comes from the bucket once more.
    (tmp_path / "stop.yaml").write_text(task(release.bed, "cp count.sh ~/go", workdir="work"))
    skybus("exec", "steady", "stop.yaml")
    *lines, last = skybus("logs", "steady", 1).out.splitlines()
    pid = last.split()[0]
    assert lines == [f"{pid} {number}" for number in range(1, len(lines) + 1)]
    assert last == f"{pid} end after {len(lines)}"
    assert [pod["metadata"]["uid"] for pod in release.bed.items(JOBS, "pods")] == [
        job_pod["metadata"]["uid"]
    ]
    skybus("down", "-y", "steady")
    until(lambda: not release.bed.items(JOBS, "pods"))

    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in release.pods()]
    assert restarts == [0] * 6
    said = release.logs()
    values = [
        *(each["value"] for each in secrets.values()),
        *release.outside.nats_passwords.values(),
    ]
    assert not [value for value in values if value in said]
    assert "Violation" not in (release.outside.folder / "nats.log").read_text()


def test_a_migration_that_fails_leaves_the_server_as_it_was(release):
    before = release.pod_names()
    done = release.try_upgrade("--set", "postgres.database=absent", "--set", "image.tag=first")
    assert done.returncode != 0
    assert re.search(r"database \S*absent\S* does not exist", done.stderr)
    assert release.pod_names() == before
    assert release.get("/v1/clusters").status_code == 200


def test_the_mounted_policy_is_asked(skybus):
    assert "The mounted policy says no." in skybus("launch", "-c", "forbidden", "true", code=1).err


def test_metrics_are_not_on_the_port_that_users_reach(release):
    assert release.get("/metrics").status_code == 404
    pod = next(name for name in release.pod_names() if "gateway" in name)
    assert "skybus_service_healthy" in release.bed.kubectl(
        "-n", SERVER, "exec", pod, "--", "python3", "-c", SCRAPE
    )


def test_only_the_provisioner_has_a_token_and_nobody_writes_to_the_image(release):
    look = "id -u; ls /var/run/secrets/kubernetes.io/*/token 2>&-; touch /var/tmp/a 2>&1; true"
    for service in "gateway", "provisioner", "job-controller", "load-balancer":
        said = release.inside(service, "sh", "-c", look)
        assert said.startswith("10001\n")
        assert "Read-only file system" in said
        assert ("token" in said) == (service == "provisioner")


RIGHTS = [
    ("provisioner", JOBS, "create", "pods", True),
    ("provisioner", JOBS, "get", "secrets", False),
    ("provisioner", SERVER, "create", "pods", False),
    ("provisioner", SERVER, "create", "pods/exec", False),
    ("provisioner", SERVER, "list", "secrets", False),
    ("provisioner", "default", "create", "pods", False),
    ("gateway", JOBS, "list", "pods", False),
    ("gateway", SERVER, "get", "secrets", False),
]


@pytest.mark.parametrize(("service", "namespace", "verb", "what", "allowed"), RIGHTS)
def test_rights(release, service, namespace, verb, what, allowed):
    resource, _, part = what.partition("/")
    asked = {"namespace": namespace, "verb": verb, "resource": resource, "subresource": part}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": f"system:serviceaccount:{SERVER}:skybus-{service}",
            "resourceAttributes": asked,
        },
    }
    answer = json.loads(release.bed.kubectl("create", "-f-", "-ojson", given=review))
    assert answer["status"]["allowed"] == allowed


def test_check_finds_every_right_that_it_wants_and_nothing_runs_on_the_servers_pods(skybus):
    found = {each["name"]: each for each in skybus.json("check")}
    assert [name for name in found if found[name]["enabled"]] == ["kubernetes"]
    [part] = found["kubernetes"]["parts"]
    assert part["works"]
    assert "may not" not in json.dumps(part)


def test_the_jobs_namespace_refuses_a_pod_that_could_read_its_node(release):
    container = {"name": "a", "image": "a"}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "a"},
        "spec": {"containers": [container], "volumes": [{"name": "a", "hostPath": {"path": "/"}}]},
    }
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        release.bed.kubectl("-n", JOBS, "create", "--dry-run=server", "-f-", given=pod)


def test_the_admin_pod_backs_up_a_running_server_and_restores_a_stopped_one(release):
    def kubectl(*words):
        return release.bed.kubectl("-n", SERVER, *words)

    kubectl("create", "job", "admin", "--from=cronjob/skybus-admin")
    until(lambda: "Running" in kubectl("get", "pods", "-l", "job-name=admin"))
    kubectl("exec", "job/admin", "--", "sh", "-c", "skybus admin backup - >/tmp/backup")
    release.upgrade("--set=stopped=true", "--no-hooks")
    until(lambda: not release.pods())
    kubectl("exec", "job/admin", "--", "sh", "-c", "skybus admin restore --replace - </tmp/backup")


def test_uninstalling_keeps_the_secrets_and_the_jobs_namespace(release):
    before = release.secrets()
    assert release.bed.helm("uninstall", "skybus", "-n", SERVER).returncode == 0
    assert not release.bed.items(SERVER, "deployments")
    assert release.secrets() == before
    assert "Active" in release.bed.kubectl("get", "namespace", JOBS)
