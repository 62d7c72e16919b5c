"""Slurm clusters. The nodes that are launched together are one allocation."""

from skybus_provisioner.providers.slurm.provider import SlurmProvider

__all__ = ["SlurmProvider"]
