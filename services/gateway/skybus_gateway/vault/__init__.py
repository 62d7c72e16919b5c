"""Secrets at rest, and the keys that encrypt them."""

from skybus_gateway.vault.core import Vault, forget

__all__ = ["Vault", "forget"]
