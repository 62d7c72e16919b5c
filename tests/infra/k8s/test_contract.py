"""The provider contract, on pods."""

import pytest

from skybus_provisioner.providers.contract import ProviderContract
from skybus_provisioner.providers.kubernetes import KubernetesProvider
from tests.infra.k8s.objects import MACHINE
from tests.infra.scenarios import builder


class TestContract(ProviderContract):
    @pytest.fixture
    def build(self, bed, tmp_path):
        return builder(KubernetesProvider, tmp_path, bed.settings(), bed.environ)

    @pytest.fixture
    def machine(self):
        return MACHINE

    @pytest.fixture
    def unobtainable(self, machine):
        return machine.model_copy(update={"accelerators": {"L4": 1}})
