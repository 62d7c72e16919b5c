"""What must hold everywhere, in allocations."""

import pytest

from tests.infra import scenarios
from tests.infra.bucket_scenarios import WithBuckets


class TestScenarios(scenarios.Everywhere, scenarios.InContainers, WithBuckets):
    pass


@pytest.mark.parametrize("host", ["login", "node2"])
def test_a_job_outlives_a_cut_to_the_login_or_to_its_compute_node(bus, bed, host):
    scenarios.survive_a_cut(bus, bed, host)
