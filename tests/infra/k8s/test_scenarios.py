"""What must hold everywhere, on pods."""

import pytest

from tests.infra import scenarios
from tests.waiting import until


class TestScenarios(scenarios.Everywhere):
    pass


@pytest.mark.parametrize("host", ["control", "node2"])
def test_a_job_outlives_a_cut_to_the_api_server_or_to_its_node(bus, bed, host):
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
    }
    apart["labelSelector"] = {"matchLabels": {"skybus-cluster": "steady"}}
    bus.configure(**bed.settings(pod_config={"spec": {"topologySpreadConstraints": [apart]}}))
    scenarios.survive_a_cut(bus, bed, host)
    until(lambda: "unreachable" not in bed.kubectl("get", "nodes", "-o", "json"))
