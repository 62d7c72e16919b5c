"""Pools of a team's own machines, reached by SSH. A node is a folder and a share of one host."""

from skybus_provisioner.providers.ssh.provider import SshProvider

__all__ = ["SshProvider"]
