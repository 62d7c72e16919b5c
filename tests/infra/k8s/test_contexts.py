"""Contexts, namespaces and credentials."""

import json
import shutil
import sys

from skybus_provisioner.providers.contract import Bench
from skybus_provisioner.providers.kubernetes import KubernetesProvider, kubeconfig
from tests.infra import scenarios
from tests.infra.k8s.objects import MACHINE, existing, pods
from tests.infra.scenarios import builder, output_of, task
from tests.waiting import until


def test_a_launch_fails_over_past_a_dead_context_and_a_full_quota(bus, bed, team, contexts):
    dead = {"cluster": {"server": "https://127.0.0.1:9"}}
    contexts(dead=dead, full={"namespace": "team"}, roomy={})
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": 0}}}
    with existing(bed, quota | {"metadata": {"name": "none", "namespace": "team"}}):
        until(lambda: "used" in bed.kubectl("-n", "team", "get", "quota", "-o", "yaml"))
        bus.client.check()
        output_of(bus, bus.launch("a", task(bed, resources={"infra": "k8s"})))
    first, second = bus.client.history("a").tries
    assert (first.machine.region, first.outcome, second.machine.region) == (
        "full",
        "quota",
        "roomy",
    )
    assert "exceeded quota: none" in first.reason


def test_a_workspace_has_its_own_context_and_namespace(bus, bed, team, contexts):
    contexts(first={}, second={})
    own = {"providers": ["k8s/second"], "kubernetes": {"namespace": "team"}}
    bus.configure(**bed.settings(), workspaces={"other": own})
    ann = bus.user("ann", workspaces=["other"])
    script = "ls /var/run/secrets 2>/dev/null || echo no token"
    assert scenarios.run_as(ann, bed, script, "a", infra="k8s") == "no token\n"
    assert ann.client.cluster("a").machine.region == "second"
    assert (len(pods(bed, "team")), pods(bed)) == (1, [])
    bus.configure(**bed.settings())
    ann.client.down("a")


def test_the_role_in_the_manual_is_enough_through_a_plugin(bus, bed, team, contexts, tmp_path):
    answer = json.dumps({"kind": "ExecCredential", "status": {"token": team}})
    plugin = {"command": sys.executable, "args": ["-c", f"print({answer!r})"]}
    contexts(team={"namespace": "team", "user": {"exec": plugin}})
    wanted = {"infra": "k8s/team", "ports": 80, "image_id": "busybox:1"}
    output_of(bus, bus.launch("a", task(bed, resources=wanted, envs=bed.login())))
    assert len(pods(bed, "team")) == 1
    assert bus.client.endpoints("a")[0].address
    assert team not in (bus.folder / "provisioner.log").read_text()


def test_check_says_what_is_wrong_with_each_context(bus, team, contexts, skybus):
    failing = {"command": "/bin/sh", "args": ["-c", "echo session expired >&2; exit 1"]}
    contexts(
        limited={"namespace": "team", "user": {"token": team}},
        barred={"user": {"token": team}},
        expired={"user": {"token": "not-a-token"}},
        plugin={"user": {"exec": failing}},
        uninstalled={"user": {"exec": {"command": "absent-plugin"}}},
        nowhere={"namespace": "absent"},
        impostor={"cluster": {"tls-server-name": "other.example"}},
    )
    [status] = skybus.json("check", "k8s")
    said = {
        part["region"]: f"{part['works']} {part['detail']} {part['hint']}"
        for part in status["parts"]
    }
    expected = {
        "limited": ("True", "It may not list and watch nodes"),
        "barred": ("False", "in namespace default, it may not create pods"),
        "expired": ("False", "it does not accept the context's credentials"),
        "plugin": ("False", "session expired"),
        "uninstalled": ("False", "absent-plugin: No such file"),
        "nowhere": ("False", "kubectl create namespace absent"),
        "impostor": ("False", "is not trusted"),
    }
    for name, (works, words) in expected.items():
        assert said[name].startswith(works), said[name]
        assert words in said[name]


def test_a_pods_own_credentials_work(bed, team, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "token").write_text(team)
    (tmp_path / "namespace").write_text("team")
    shutil.copy(bed.folder / "ca.crt", tmp_path)
    [context] = kubeconfig.load(bed.variables["KUBECONFIG"], {}).contexts.values()
    host, port = context.server.removeprefix("https://").split(":")
    environ = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
    build = builder(KubernetesProvider, tmp_path, bed.settings(), environ)
    bench = Bench(build, MACHINE.model_copy(update={"region": "in-cluster"}))
    request, instance = bench.launch()
    try:
        bench.wait_for_boot(request)
        assert instance.id.startswith("team/")
    finally:
        bench.remove(request)
