"""Every SSH key follows from one secret, so any replica can reach and verify any machine."""

import hmac
from functools import cached_property
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skybus_provisioner.providers.protocol import ProviderContext
from skybus_shared.home import read_or_create_secret

SEED_VARIABLE = "SKYBUS_PROVIDER_SSH_SEED"
SEED_FILE = "ssh-seed"  # In `providers/`.


class Pair(NamedTuple):
    private: str
    public: str


class Keys:
    def __init__(self, context: ProviderContext) -> None:
        self._given = context.environ.get(SEED_VARIABLE)
        self._file = context.folder.parent / SEED_FILE

    @cached_property
    def client(self) -> Pair:
        return self._derive("client")

    def of_host(self, name: str) -> Pair:
        return self._derive(f"host {name}")

    def of_cluster(self, cluster_id: str) -> Pair:
        return self._derive(f"cluster {cluster_id}")

    @cached_property
    def _seed(self) -> bytes:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return (self._given or read_or_create_secret(self._file)).encode()

    def _derive(self, purpose: str) -> Pair:
        key = Ed25519PrivateKey.from_private_bytes(
            hmac.digest(self._seed, purpose.encode(), "sha256")
        )
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        return Pair(private.decode(), f"{public.decode()} skybus")
