"""Carries secrets in a query's reply so that only the asker can read them (HPKE, RFC 9180)."""

import json
from collections.abc import Callable
from functools import partial

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from skybus_shared.contracts.base import Owned, Query
from skybus_shared.contracts.requests import RevealSecrets, SealedSecrets
from skybus_shared.runtime.bus import Bus

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def seal(secrets: dict[str, str], public_key: bytes) -> SealedSecrets:
    recipient = X25519PublicKey.from_public_bytes(public_key)
    return SealedSecrets(sealed=_SUITE.encrypt(json.dumps(secrets).encode(), recipient))


async def ask(bus: Bus, query_with: Callable[[bytes], Query[SealedSecrets]]) -> dict[str, str]:
    """`query_with` is given the public key to put in the query."""
    key = X25519PrivateKey.generate()
    reply = await bus.ask(query_with(key.public_key().public_bytes_raw()), patience=0)
    secrets: dict[str, str] = json.loads(_SUITE.decrypt(reply.sealed, key))
    return secrets


async def fetch_secrets(
    bus: Bus, asker: Owned, secrets_id: str, names: list[str] | None = None
) -> dict[str, str]:
    query = partial(RevealSecrets, **asker.ownership(), secrets_id=secrets_id, names=names)
    return await ask(bus, lambda public_key: query(public_key=public_key))
