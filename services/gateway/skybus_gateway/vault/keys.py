"""The secret keys that this process was given, and what one of them can do."""

import fcntl
import hmac
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from skybus_shared.home import open_private
from skybus_shared.runtime.settings import Settings

_NONCE_BYTES = 12


@dataclass(frozen=True)
class Key:
    id: str  # No secret: it is stored with each ciphertext, and shown in messages.
    length: int
    _cipher: AESGCM = field(repr=False, compare=False)

    @classmethod
    def of(cls, text: str) -> Self:
        master = os.fsencode(text.strip())
        name = hmac.digest(master, b"id", "sha256").hex()[:12]
        return cls(name, len(master), AESGCM(hmac.digest(master, b"secrets", "sha256")))

    def encrypt(self, plain: bytes, row_id: str) -> bytes:
        """Bound to its row, so that it is of no use if it is copied to another."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, row_id.encode())

    def decrypt(self, stored: bytes, row_id: str) -> bytes:
        """Raises InvalidTag."""
        return self._cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], row_id.encode())


class Keys:
    """From the environment, or else from the home, whose files are read anew at each use."""

    def __init__(self, settings: Settings) -> None:
        self._given = settings.environ.get("SKYBUS_SECRET_KEY", "").strip()
        self._given_old = settings.environ.get("SKYBUS_OLD_SECRET_KEYS", "")
        self._file, self._old_file = (
            settings.home.secret_key_file,
            settings.home.old_secret_keys_file,
        )
        self.are_in_home = not self._given
        self.place = str(self._file) if self.are_in_home else "SKYBUS_SECRET_KEY"
        self.old_place = str(self._old_file) if self.are_in_home else "SKYBUS_OLD_SECRET_KEYS"

    def newest(self) -> Key:
        return Key.of(self._given or _read(self._file))

    def held(self) -> dict[str, Key]:
        # The newest first: `renew` makes a key an old one before it replaces it.
        newest = self.newest()
        # A lone old key may itself hold a comma.
        texts = [self._given_old, *re.split(r"[,\n]", self._given_old)]
        texts += _read(self._old_file).splitlines() if self.are_in_home else []
        return {key.id: key for key in (newest, *map(Key.of, filter(str.strip, texts)))}

    def renew(self) -> None:
        """Makes a new key in the home. At no moment is the last one in neither file."""
        with open(self._old_file, "ab+", opener=open_private) as old:
            fcntl.flock(old, fcntl.LOCK_EX)
            old.write(f"\n{_read(self._file)}\n".encode())
            old.flush()
            os.fsync(old)
            _sync(self._old_file.parent)
            target = self._file.resolve()
            draft = target.with_name(f"{target.name}.new")
            with open(draft, "w", opener=open_private) as new:
                print(os.urandom(32).hex(), file=new, flush=True)
                os.fsync(new)
            draft.replace(target)
            _sync(target.parent)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return ""


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
