"""The calls about stored secrets, and their key."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from skybus._calls import Caller
from skybus._errors import InvalidRequestError
from skybus._resources import parse
from skybus._transport import segment

SecretScope = Literal["personal", "workspace", "global"]
SCOPES: tuple[SecretScope, ...] = get_args(SecretScope)
_ROTATION_SECONDS = 600


@dataclass(frozen=True)
class Secret:
    name: str
    scope: str
    set_by: str
    updated_at: datetime
    is_lost: bool  # Its key was given up, so it must be set again.


@dataclass(frozen=True)
class KeyRotation:
    key: str  # The id of the key that now encrypts everything.
    is_new: bool  # The server made it itself.
    reencrypted: int
    old_keys: list[str]  # The ids of those that may go...
    old_keys_place: str  # ...from this variable or file.


class Secrets(Caller):
    """Get one as `Client.secrets`. No call returns a value.

    A name may start with its scope, as `workspace.HF_TOKEN`. With no scope it is personal.
    """

    def set(self, name: str, value: str, *, scope: SecretScope | None = None) -> Secret:
        """Stores a secret, or replaces its value, for work that is submitted from now on."""
        return parse(Secret, self._transport.call("PUT", _path(name, scope), body={"value": value}))

    def delete(self, name: str, *, scope: SecretScope | None = None) -> Secret:
        return parse(Secret, self._transport.call("DELETE", _path(name, scope)))

    def list(self, *, scope: SecretScope | None = None) -> list[Secret]:
        """Those that your tasks can use in this workspace."""
        return [parse(Secret, each) for each in self._transport.pages("/secrets", {"scope": scope})]

    def rotate_key(self) -> KeyRotation:
        """For an admin: encrypts every secret with the server's new key."""
        answer = self._transport.call("POST", "/admin/rotate-key", wait=_ROTATION_SECONDS)
        return parse(KeyRotation, answer)


def split(name: str, scope: SecretScope | None) -> tuple[SecretScope | None, str]:
    """Into the scope, if one is given either way, and the bare name."""
    written = next((each for each in SCOPES if name.startswith(f"{each}.")), None)
    if written and scope and written != scope:
        raise InvalidRequestError(f"The name says {written}, and the scope says {scope}.")
    bare = name.removeprefix(f"{written}.") if written else name
    # What is not a name may well hold a value, which must reach no URL and no message.
    if not (bare.isascii() and all(c.isalnum() or c in "_.-" for c in bare) and bare.strip(".")):
        raise InvalidRequestError(
            "A secret's name has only letters, digits, '_', '-' and '.'.",
            "Its value goes apart from it: see `skybus secrets set --help`.",
        )
    return written or scope, bare


def _path(name: str, scope: SecretScope | None) -> str:
    scope, bare = split(name, scope)
    return f"/secrets/{segment(scope or 'personal')}/{segment(bare)}"
