"""What must hold everywhere, on a pool."""

from tests.infra import scenarios
from tests.infra.bucket_scenarios import WithBuckets


class TestScenarios(scenarios.Everywhere, scenarios.InContainers, WithBuckets):
    pass


def test_a_job_outlives_a_link_cut_for_a_minute(bus, bed):
    scenarios.survive_a_cut(bus, bed, "host2")
