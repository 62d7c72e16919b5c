"""Holds the installation's keys, and keeps jobs' secrets encrypted until the job has ended."""

import hashlib
import hmac
import json
import os
from collections.abc import Mapping

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import SecretStr
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.tables import secrets
from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.contracts.requests import RevealSecrets, SealedSecrets
from skybus_shared.runtime import sealing
from skybus_shared.runtime.settings import Settings

MAX_SECRET_BYTES = 256 * 1024  # For one task, in all.
_NONCE_BYTES = 12
_FORGET = sa.delete(secrets).filter_by(id=sa.bindparam("secrets_id"))


class Vault:
    def __init__(self, settings: Settings) -> None:
        master = settings.environ.get("SKYBUS_SECRET_KEY")
        master = master or settings.home.secret_key_file.read_text("utf-8-sig").strip()
        self._cipher = AESGCM(hmac.digest(master.encode(), b"secrets", "sha256"))
        self._fingerprint_key = hmac.digest(master.encode(), b"fingerprints", "sha256")
        self._ssh_seed = hmac.digest(master.encode(), b"ssh host key", "sha256")

    def ssh_host_key(self) -> Ed25519PrivateKey:
        """Derived, so that it is the same for every replica and after every restart."""
        return Ed25519PrivateKey.from_private_bytes(self._ssh_seed)

    def fingerprint(self, content: bytes) -> str:
        """Keyed, so that a secret in the content cannot be found by guessing."""
        return hmac.new(self._fingerprint_key, content, hashlib.sha256).hexdigest()

    def digest(self, values: Mapping[str, SecretStr]) -> str | None:
        """It tells whether secrets have changed."""
        pairs = sorted((name, value.get_secret_value()) for name, value in values.items())
        return self.fingerprint(json.dumps(pairs).encode()) if pairs else None

    async def keep(
        self, db: AsyncConnection, caller: Owned, secrets_id: str, values: Mapping[str, SecretStr]
    ) -> None:
        plain = json.dumps({name: value.get_secret_value() for name, value in values.items()})
        if len(plain) > MAX_SECRET_BYTES:
            detail = f"The task's secrets are over the limit of {MAX_SECRET_BYTES // 1024} KiB."
            raise Refusal("too-large", detail)
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = nonce + self._cipher.encrypt(nonce, plain.encode(), secrets_id.encode())
        row = {**caller.ownership(), "id": secrets_id, "ciphertext": ciphertext}
        await db.execute(sa.insert(secrets), row)

    async def reveal(self, db: AsyncConnection, query: RevealSecrets) -> SealedSecrets:
        chosen = sa.select(secrets.c.ciphertext).filter_by(id=query.secrets_id, **query.ownership())
        stored = await db.scalar(chosen)
        if stored is None:
            raise Refusal("not-found", "its secrets are no longer stored")
        nonce, ciphertext = stored[:_NONCE_BYTES], stored[_NONCE_BYTES:]
        try:
            plain = self._cipher.decrypt(nonce, ciphertext, query.secrets_id.encode())
        except InvalidTag:
            raise Refusal("conflict", "its secrets were stored under another secret key") from None
        return sealing.seal(json.loads(plain), query)


async def forget(db: AsyncConnection, secrets_id: str) -> None:
    await db.execute(_FORGET, {"secrets_id": secrets_id})
