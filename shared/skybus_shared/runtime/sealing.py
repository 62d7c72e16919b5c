"""Carries secrets in a query's reply so that only the asker can read them (HPKE, RFC 9180)."""

import json

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from skybus_shared.contracts.base import Owned
from skybus_shared.contracts.requests import RevealSecrets, SealedSecrets
from skybus_shared.runtime.bus import Bus

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def seal(secrets: dict[str, str], query: RevealSecrets) -> SealedSecrets:
    recipient = X25519PublicKey.from_public_bytes(query.public_key)
    asked = {name: secrets[name] for name in secrets if query.names is None or name in query.names}
    return SealedSecrets(sealed=_SUITE.encrypt(json.dumps(asked).encode(), recipient))


async def fetch_secrets(
    bus: Bus, asker: Owned, secrets_id: str, names: list[str] | None = None
) -> dict[str, str]:
    key = X25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    query = RevealSecrets(
        **asker.ownership(), secrets_id=secrets_id, public_key=public, names=names
    )
    reply = await bus.ask(query, patience=0)
    secrets: dict[str, str] = json.loads(_SUITE.decrypt(reply.sealed, key))
    return secrets
