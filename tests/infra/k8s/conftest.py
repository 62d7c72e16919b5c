import json
from pathlib import Path

import pytest
import yaml

from tests.infra import beds
from tests.infra.conftest import deployed, started
from tests.waiting import until


@pytest.fixture(scope="package")
def bed():
    yield from started(beds.KubernetesBed)


@pytest.fixture(scope="package")
def _deployment(bed, server_folder):
    yield from deployed(bed, server_folder)


@pytest.fixture(scope="package")
def team(bed):
    """A namespace, and the token of an account with just the Role that the manual gives."""
    manual = (Path(__file__).parents[3] / "docs/kubernetes.md").read_text()
    role = yaml.safe_load(
        next(b for b in manual.split("```yaml") if "kind: Role" in b).split("```")[0]
    )
    if "namespace/team" not in bed.kubectl("get", "namespaces", "-o", "name"):
        bed.kubectl("create", "namespace", "team")
        bed.kubectl("-n", "team", "create", "serviceaccount", "skybus")
        binding = ["skybus", "--role=skybus", "--serviceaccount=team:skybus"]
        bed.kubectl("-n", "team", "create", "rolebinding", *binding)
    bed.kubectl("-n", "team", "apply", "-f", "-", given=role)
    until(lambda: "/default" in bed.kubectl("-n", "team", "get", "serviceaccounts", "-o", "name"))
    return bed.kubectl("-n", "team", "create", "token", "skybus").strip()


@pytest.fixture
def contexts(bus, bed, tmp_path):
    """Gives the server a second kubeconfig, as a user's command would."""

    def use(**entries):
        file = yaml.safe_load(Path(bed.variables["KUBECONFIG"]).read_text())
        file |= {"contexts": [], "current-context": next(iter(entries))}
        for name, entry in entries.items():
            cluster = file["clusters"][0]["cluster"] | entry.get("cluster", {})
            file["clusters"].append({"name": name, "cluster": cluster})
            file["users"].append(
                {"name": name, "user": entry.get("user", file["users"][0]["user"])}
            )
            context = {"cluster": name, "user": name, "namespace": entry.get("namespace")}
            file["contexts"].append({"name": name, "context": context})
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(file))
        bus.home.environment_file.write_text(
            json.dumps({"KUBECONFIG": str(tmp_path / "kubeconfig")})
        )

    yield use
    bus.home.environment_file.unlink()  # Its clusters are still found, to be taken down.
