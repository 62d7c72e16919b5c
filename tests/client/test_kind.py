"""`local up` and `local down`, as the commands that they give to stand-ins for kind and Docker."""

import pytest

KIND = """\
#!/bin/sh
echo "$*" >>calls
case $1 in
  get) while read -r name; do echo "$name"; done <clusters ;;
  create) [ -z "$KIND_FAILS" ] || { echo "no room" >&2; exit 3; }; echo skybus >>clusters ;;
esac
"""
DOCKER = '#!/bin/sh\n[ -z "$DOCKER_FAILS" ] || { echo "no daemon" >&2; exit 1; }\n'


@pytest.fixture
def skybus(offline, tmp_path):
    for name, script in (("kind", KIND), ("docker", DOCKER)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "clusters").write_text("skybus-of-another\n")
    offline.env["PATH"] = str(tmp_path)
    return offline


def test_only_our_cluster_is_made_and_deleted(skybus, tmp_path):
    assert skybus("local", "down").out == "There is no kind cluster skybus.\n"
    assert "--infra k8s/kind-skybus" in skybus("local", "up").err
    assert "already there" in skybus("local", "up").out
    assert "deleted" in skybus("local", "down").out
    assert [c for c in (tmp_path / "calls").read_text().splitlines() if c != "get clusters"] == [
        "create cluster --name skybus --wait 5m",
        "export kubeconfig --name skybus",
        "delete cluster --name skybus",
    ]


def test_failures_name_their_cause(skybus, tmp_path):
    assert "no daemon\nStart Docker" in skybus("local", "up", env={"DOCKER_FAILS": "1"}, code=1).err
    failed = skybus("local", "up", env={"KIND_FAILS": "1"}, code=1).err
    assert "no room" in failed
    assert "exit status 3" in failed
    (tmp_path / "kind").unlink()
    assert "no `kind` on PATH" in skybus("local", "up", code=1).err
