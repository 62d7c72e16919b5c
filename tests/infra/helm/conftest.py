import pytest

from tests.infra.conftest import started
from tests.infra.helm.cluster import ChartBed


@pytest.fixture(scope="package")
def chart_bed():
    yield from started(ChartBed)
