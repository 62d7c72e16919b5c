import pytest

from tests.infra import beds
from tests.infra.bucket_scenarios import weed
from tests.infra.conftest import deployed, started

__all__ = ["weed"]


@pytest.fixture(scope="package")
def bed():
    yield from started(beds.SlurmBed)


@pytest.fixture(scope="package")
def _deployment(bed, server_folder):
    yield from deployed(bed, server_folder)
