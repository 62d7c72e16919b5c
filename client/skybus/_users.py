"""The calls about users, service accounts and their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from skybus._calls import Caller, given
from skybus._filters import listed
from skybus._resources import parse
from skybus._transport import segment

Role = Literal["admin", "user", "viewer"]


@dataclass(frozen=True)
class User:
    name: str
    kind: str  # person, service or built-in
    role: str
    workspaces: list[str]  # An admin may use all.
    created_at: datetime | None
    removed_at: datetime | None


@dataclass(frozen=True)
class Token:
    id: str
    user: str
    kind: str  # api, login, session or job
    name: str | None
    role: str | None  # The most that it may do, if less than its user.
    workspace: str | None  # The only one that it works in.
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None
    revoked_at: datetime | None


@dataclass(frozen=True)
class IssuedToken(Token):
    token: str = field(repr=False)  # The server cannot show it again.


class Users(Caller):
    """Get one as `Client.users`. All but `get` of yourself is for an admin."""

    def add(
        self,
        name: str,
        *,
        role: Role = "viewer",
        workspaces: Sequence[str] = ("default",),
        service_account: bool = False,
    ) -> User:
        """Or brings back one who was removed."""
        kind = "service" if service_account else "person"
        body = {"name": name, "kind": kind, "role": role, "workspaces": listed(workspaces)}
        return parse(User, self._transport.call("POST", "/users", body=body))

    def get(self, name: str) -> User:
        return parse(User, self._transport.call("GET", _path(name)))

    def set_role(self, name: str, role: Role) -> User:
        return parse(User, self._transport.call("PATCH", _path(name), body={"role": role}))

    def link(self, name: str) -> User:
        """Whoever next signs in under this name is this user. Their earlier sign-ins end."""
        return parse(User, self._transport.call("POST", f"{_path(name)}/link"))

    def remove(self, name: str) -> User:
        """Revokes their tokens, and keeps them from signing in. Their work runs on."""
        return parse(User, self._transport.call("DELETE", _path(name)))

    def list(self, *, removed: bool = False) -> list[User]:
        return [parse(User, u) for u in self._transport.pages("/users", {"removed": removed})]


class Tokens(Caller):
    """Get one as `Client.tokens`. Naming another `user` is for an admin."""

    def create(
        self,
        name: str | None = None,
        *,
        user: str | None = None,
        days: float | None = None,
        role: Role | None = None,
        workspace: str | None = None,
    ) -> IssuedToken:
        """`role` and `workspace` make it weaker than its user."""
        body = given(name=name, user=user, days=days, role=role, workspace=workspace)
        return parse(IssuedToken, self._transport.call("POST", "/tokens", body=body))

    def revoke(self, token_id: str) -> Token:
        return parse(Token, self._transport.call("DELETE", f"/tokens/{segment(token_id)}"))

    def revoke_all(self, user: str) -> list[Token]:
        answer = self._transport.call("DELETE", "/tokens", {"user": user})
        return [parse(Token, token) for token in answer["items"]]

    def list(
        self, *, user: str | None = None, all_users: bool = False, ended: bool = False
    ) -> list[Token]:
        """Oldest first."""
        query = {"user": user, "all_users": all_users, "ended": ended}
        found = [parse(Token, token) for token in self._transport.pages("/tokens", query)]
        return sorted(found, key=lambda token: token.created_at)


def _path(name: str) -> str:
    return f"/users/{segment(name)}"
