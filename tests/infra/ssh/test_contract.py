"""The provider contract, on a pool."""

import pytest

from skybus_provisioner.providers.contract import ProviderContract
from skybus_provisioner.providers.ssh import SshProvider
from tests.infra.scenarios import builder
from tests.infra.ssh.pool import MACHINE


class TestContract(ProviderContract):
    @pytest.fixture
    def build(self, bed, tmp_path):
        return builder(SshProvider, tmp_path, bed.settings())

    @pytest.fixture
    def machine(self):
        return MACHINE

    @pytest.fixture
    def unobtainable(self, machine):
        return machine.model_copy(update={"accelerators": {"H100": 3}})
