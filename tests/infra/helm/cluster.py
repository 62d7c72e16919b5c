"""A Kubernetes testbed for the chart alone, so that its tests run beside the provider's."""

import json
import subprocess

import yaml

from tests.infra.beds import KubernetesBed
from tests.infra.helm.image import ROOT

CHART = ROOT / "deploy/helm/skybus"
_ID = (KubernetesBed.id + 50) % 100


class ChartBed(KubernetesBed):
    size, infra = [1], "kubernetes/in-cluster"
    id = _ID
    this_machine, node = f"10.215.{_ID}.1", f"10.215.{_ID}.11"

    @property
    def cache(self):
        return self.folder.parent / "cache"

    def helm(self, *words, values=None):
        """Returns the finished process, whether or not it succeeded."""
        environ = {"KUBECONFIG": self.variables["KUBECONFIG"], "HOME": str(self.folder / "helm")}
        command = [self.cache / "helm/bin/helm", *words, *(["--values", "-"] if values else [])]
        given = yaml.safe_dump(values)
        return subprocess.run(command, env=environ, input=given, capture_output=True, text=True)

    def items(self, namespace, kinds, *options):
        return json.loads(self.kubectl("-n", namespace, "get", kinds, *options, "-ojson"))["items"]
