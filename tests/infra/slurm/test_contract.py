"""The provider contract, through a login node and without one."""

import pytest

from skybus_provisioner.providers.contract import ProviderContract
from skybus_provisioner.providers.slurm import SlurmProvider
from skybus_shared.contracts.placement import Machine
from tests.infra.scenarios import builder


class TestContract(ProviderContract):
    @pytest.fixture
    def build(self, bed, tmp_path):
        return builder(SlurmProvider, tmp_path, bed.settings())

    @pytest.fixture
    def machine(self):
        return Machine(cloud="slurm", region="hpc", zone="main", cpus=1, memory=1)

    @pytest.fixture
    def unobtainable(self, machine):
        return machine.model_copy(update={"accelerators": {"H100": 3}})


class TestContractWithNoLoginNode(TestContract):
    @pytest.fixture
    def build(self, bed, tmp_path):
        settings = {"slurm": {"clusters": {"hpc": {"workdir": str(bed.folder / "a direct one")}}}}
        yield builder(
            SlurmProvider, tmp_path, settings, {"SLURM_CONF": bed.variables["SLURM_CONF"]}
        )
        assert not (bed.folder / "a direct one").exists()
