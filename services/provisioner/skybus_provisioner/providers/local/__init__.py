"""Nodes as processes on the server's own machine, each with a home folder of its own."""

from skybus_provisioner.providers.local.provider import LocalProvider

__all__ = ["LocalProvider"]
