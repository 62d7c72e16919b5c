"""The least that the tests ask of the pool."""

from skybus_shared.contracts.placement import Machine

MACHINE = Machine(cloud="ssh", region="lab", cpus=1, memory=1)
