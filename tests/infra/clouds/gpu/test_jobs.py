"""One job on each GPU cloud, from the command to its output on a real sshd host, and `down`."""

import pytest
import yaml

from tests.infra.scenarios import fetch, refusal
from tests.optimizer.markets import HEADER
from tests.waiting import until

SCRIPT = """
mkdir -p ~/site; echo served >~/site/index.html
setsid python3 -m http.server --directory ~/site 8123 >/dev/null 2>&1 &
for ip in $SKYBUS_NODE_IPS; do
  [ "$SKYBUS_NUM_NODES" = 1 ] || until curl -so /dev/null $ip:8123; do sleep 0.1; done
done
echo "$(whoami) on $SKYBUS_NUM_NODES with GPU $CUDA_VISIBLE_DEVICES read $(cat data.txt)"
sleep 999
"""


@pytest.fixture
def doubles(hosted):
    return hosted


def test_a_gpu_job_runs_in_an_empty_account_and_leaves_it_empty(cloud, bus, tmp_path):
    skybus = bus.shell(tmp_path)
    if cloud.prices:
        (tmp_path / "prices" / cloud.name).mkdir(parents=True)
        (tmp_path / "prices" / cloud.name / "vms.csv").write_text(HEADER + cloud.prices)
        skybus("catalog", "import", "prices")
    nodes = min(cloud.provider.abilities.max_nodes or 2, 2)
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "data.txt").write_text("this")
    resources = {"infra": cloud.name, "accelerators": cloud.machine.accelerators, "ports": 8123}
    task = {"resources": resources, "num_nodes": nodes, "workdir": "work", "run": SCRIPT}
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(task))

    skybus("launch", "-y", "-d", "-c", "Dev.1", "task.yaml")
    [job] = bus.client.queue("Dev.1")
    line = f"{cloud.user} on {nodes} with GPU 0 read this\n".encode()
    until(lambda: bus.output(job).count(line) == nodes)
    assert list(cloud.machines().values()) == ["running"] * nodes
    address = until(lambda: bus.client.endpoints("Dev.1")[0].address)
    assert until(lambda: fetch(f"http://{address}")) == b"served\n"
    if cloud.provider.abilities.fixed_ports:
        assert "only the ports" in refusal(bus, "resources: {ports: 8124}", "Dev.1")
    skybus("down", "-y", "Dev.1")
    assert not cloud.leftovers()
