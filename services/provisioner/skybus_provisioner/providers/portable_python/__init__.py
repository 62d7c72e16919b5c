"""A Python for nodes that have none. It runs the agent from any folder, as any user."""

from skybus_provisioner.providers.portable_python.store import File, files_for

__all__ = ["File", "files_for"]
