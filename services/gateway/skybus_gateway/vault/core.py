"""Encrypts with the installation's key, and keeps jobs' secrets until the job has ended.

The `keyring` row holds a random seed, from which all that must outlast a rotation is derived. The
key that the row names is the one in use: every replica encrypts with that, whichever is its newest.
"""

import hashlib
import hmac
import json
import logging
import os
from collections.abc import Mapping
from typing import Any, TypedDict

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import SecretStr
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.tables import keyring, secrets, stored_secrets
from skybus_gateway.vault.keys import Key, Keys
from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.contracts.requests import RevealSecrets, SealedSecrets
from skybus_shared.runtime import sealing
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.settings import SettingError, Settings

log = logging.getLogger(__name__)

MAX_SECRET_BYTES = 256 * 1024  # For one task, in all.
ENCRYPTED = secrets, stored_secrets  # Besides the keyring.
SEED = "seed"
LOST = "lost"  # In place of a key's id.
_FORGET = sa.delete(secrets).filter_by(id=sa.bindparam("secrets_id"))
# A rotation waits for those who hold this lock, so it misses nothing that they write.
_IN_USE = sa.select(keyring.c.key_id).with_for_update(read=True)
_IN_WORKSPACE = Prepared(
    sa.select(secrets).filter_by(id=sa.bindparam("id"), workspace=sa.bindparam("workspace"))
)


class Encrypted(TypedDict):
    id: str
    key_id: str
    ciphertext: bytes


def encrypted(key: Key, row_id: str, plain: bytes) -> Encrypted:
    return {"id": row_id, "key_id": key.id, "ciphertext": key.encrypt(plain, row_id)}


class Vault:
    def __init__(self, settings: Settings) -> None:
        self.keys = Keys(settings)
        self._given_up = settings.environ.get("SKYBUS_LOST_SECRET_KEY", "").replace(",", " ")
        self._seed: bytes | None = None
        self._known: dict[str, Key] = {}

    async def open(self, db: AsyncConnection) -> None:
        """As the gateway starts. One with the wrong key must not take the place of a sound one."""
        fresh = encrypted(self.keys.newest(), SEED, os.urandom(32))
        await db.execute(insert(keyring).values(fresh).on_conflict_do_nothing())
        in_use = await db.scalar(sa.select(keyring.c.key_id).with_for_update())
        self._known = self.keys.held()
        for lacking in sorted({in_use, *await keys_named(db)} - self._known.keys()):
            if lacking not in self._given_up.split():
                raise SettingError(
                    f"{self._lacks(lacking)} {self._remedy()} If it is lost for good, start once "
                    f"with SKYBUS_LOST_SECRET_KEY={lacking}, which gives up what it encrypted."
                )
            log.warning("Giving up the secrets that key %s encrypted", lacking)
            for table in ENCRYPTED:
                await db.execute(sa.update(table).filter_by(key_id=lacking).values(key_id=LOST))
            await db.execute(sa.update(keyring).filter_by(key_id=lacking).values(fresh))
        self._seed = self.decrypt((await db.execute(sa.select(keyring))).one())
        if self._seed is None:
            raise SettingError("The gateway's keyring table is damaged. Restore it from a backup.")

    def derive(self, purpose: str) -> bytes:
        """32 secret bytes that are the same for every replica, and after every rotation."""
        assert self._seed, "the vault is opened as the service starts"
        return hmac.digest(self._seed, purpose.encode(), "sha256")

    def ssh_host_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.derive("ssh host key"))

    def fingerprint(self, content: bytes) -> str:
        """Keyed, so that a secret in the content cannot be found by guessing."""
        return hmac.new(self.derive("fingerprints"), content, hashlib.sha256).hexdigest()

    def digest(self, values: Mapping[str, SecretStr]) -> str | None:
        """It tells whether secrets have changed."""
        pairs = sorted((name, value.get_secret_value()) for name, value in values.items())
        return self.fingerprint(json.dumps(pairs).encode()) if pairs else None

    async def key_in_use(self, db: AsyncConnection) -> Key:
        """It stays in use until this transaction ends."""
        return self._key((await db.execute(_IN_USE)).scalar_one())

    def decrypt(self, row: sa.Row[*tuple[Any, ...]]) -> bytes | None:
        """None if no key ever will."""
        if row.key_id == LOST:
            return None
        try:
            return self._key(row.key_id).decrypt(row.ciphertext, row.id)
        except (InvalidTag, ValueError):
            return None

    async def keep(
        self, db: AsyncConnection, caller: Owned, secrets_id: str, values: Mapping[str, SecretStr]
    ) -> None:
        plain = json.dumps({name: value.get_secret_value() for name, value in values.items()})
        if len(plain) > MAX_SECRET_BYTES:
            detail = f"The task's secrets are over the limit of {MAX_SECRET_BYTES // 1024} KiB."
            raise Refusal("too-large", detail)
        row = encrypted(await self.key_in_use(db), secrets_id, plain.encode())
        await db.execute(sa.insert(secrets), {**caller.ownership(), **row})

    async def reveal(self, db: AsyncConnection, query: RevealSecrets) -> SealedSecrets:
        # Not by owner: an admin may have updated another's pool or service.
        which = {"id": query.secrets_id, "workspace": query.workspace}
        if (row := await _IN_WORKSPACE.first(db, which)) is None:
            raise Refusal("not-found", "its secrets are no longer stored")
        if (plain := self.decrypt(row)) is None:
            raise Refusal("conflict", "its secrets were stored under a secret key that is lost")
        values, names = json.loads(plain), query.names
        asked = {name: values[name] for name in values if names is None or name in names}
        return sealing.seal(asked, query.public_key)

    def _key(self, key_id: str) -> Key:
        if key_id not in self._known:
            self._known |= self.keys.held()
        if key_id not in self._known:  # Another replica may well have it.
            log.error("%s", self._lacks(key_id))
            raise Refusal("unavailable", self._lacks(key_id), self._remedy())
        return self._known[key_id]

    def _lacks(self, key_id: str) -> str:
        held = ", ".join(self.keys.held())
        return f"Wrong secret key: the database needs key {key_id}, and this gateway has {held}."

    def _remedy(self) -> str:
        return f"Put that key in {self.keys.place} or {self.keys.old_place}."


async def keys_named(db: AsyncConnection) -> set[str]:
    """Those that some secret needs."""
    named = sa.union(*(sa.select(table.c.key_id) for table in ENCRYPTED))
    return set(await db.scalars(named)) - {LOST}


async def forget(db: AsyncConnection, secrets_id: str) -> None:
    await db.execute(_FORGET, {"secrets_id": secrets_id})
