"""Who is calling, and what they may do. All access passes `authorise`."""

import getpass
import hmac
from dataclasses import dataclass
from typing import Literal

from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.runtime.config import Config, LiveFile, live_config
from skybus_shared.runtime.settings import Settings

DEFAULT_WORKSPACE = "default"
Action = Literal["read", "write", "administer"]


@dataclass(frozen=True)
class Sight:
    """What a caller may read at this moment, for a stream that mixes everyone's things."""

    workspaces: frozenset[str]

    def sees(self, workspace: str) -> bool:
        return workspace in self.workspaces


class Identity:
    """There is one user, who holds the admin token and may do anything in any workspace."""

    def __init__(self, settings: Settings) -> None:
        self._fixed_token = settings.environ.get("SKYBUS_ADMIN_TOKEN")
        self._token_file = LiveFile(
            settings.home.token_file, lambda c: c.decode("utf-8-sig").strip()
        )
        self._user = settings.environ.get("SKYBUS_ADMIN_USER") or _login_name()
        self._config = live_config(settings.home.config_file, Config)

    def workspaces(self) -> list[str]:
        return sorted({DEFAULT_WORKSPACE, *self._config.last_good().workspaces})

    def authorise(self, authorization: str, action: Action, workspace: str) -> Owned:
        """Returns the owner and workspace of whatever the call goes on to do."""
        scheme, _, token = authorization.partition(" ")
        expected = self._fixed_token or self._token_file.last_good()
        matches = hmac.compare_digest(token.strip().encode(), expected.encode())
        if not (expected and matches and scheme.lower() == "bearer"):
            detail = "The token is not valid." if token else "This call needs a bearer token."
            hint = "Send `Authorization: Bearer $(skybus api token)`, or set SKYBUS_TOKEN."
            raise Refusal("unauthorized", detail, hint)
        if workspace != DEFAULT_WORKSPACE and workspace not in self.workspaces():
            self._config.current()  # A mistake in the file is the likelier cause.
            detail = f"You cannot {action} in workspace {workspace[:64]!r}: there is none."
            raise Refusal("forbidden", detail, "Add it under `workspaces` in config.yaml.")
        return Owned(owner=self._user, workspace=workspace)

    def sight(self, authorization: str) -> Sight:
        self.authorise(authorization, "read", DEFAULT_WORKSPACE)
        return Sight(frozenset(self.workspaces()))


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # In a container, a user id may have no name.
        return "admin"
