"""What a caller may do. Pure. All access passes `authorise`."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

from skybus_shared.contracts.base import Refusal

DEFAULT_WORKSPACE = "default"

Role = Literal["viewer", "user", "admin"]
Action = Literal["read", "write", "administer"]
UserKind = Literal["person", "service", "built-in"]
TokenKind = Literal["api", "login", "session", "job"]

_ROLES: tuple[Role, ...] = "viewer", "user", "admin"  # Each may do all that those before it may.
_NEEDS: dict[Action, Role] = {"read": "viewer", "write": "user", "administer": "admin"}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Principal:
    """A caller, with the rights of this moment."""

    name: str
    kind: UserKind
    role: Role
    workspaces: frozenset[str] | None  # None is all of them.
    token_id: str | None = None
    token_kind: TokenKind | None = None
    token_expires_at: datetime | None = None
    is_capped: bool = False

    @classmethod
    def of(cls, name: str, kind: UserKind, role: Role, memberships: frozenset[str]) -> Self:
        return cls(name, kind, role, None if role == "admin" else memberships)

    def capped(self, role: Role | None, workspace: str | None) -> Self:
        """An admin's powers reach into every workspace, so a cap to one also takes those away."""
        if role is None and workspace is None:
            return self
        highest: Role = "user" if workspace else "admin"
        weakest = min(self.role, role or highest, highest, key=_ROLES.index)
        seen = self.workspaces
        if workspace:
            seen = frozenset([workspace] if self.sees(workspace) else [])
        return replace(self, role=weakest, workspaces=seen, is_capped=True)

    def may(self, action: Action) -> bool:
        return _ROLES.index(self.role) >= _ROLES.index(_NEEDS[action])

    def sees(self, workspace: str) -> bool:
        return self.workspaces is None or workspace in self.workspaces


def authorise(
    principal: Principal, action: Action, workspace: str | None, *, owner: str | None = None
) -> None:
    """Raises a refusal. `owner` is that of the thing to be changed, where the gateway knows it."""
    if workspace is not None and not principal.sees(workspace):
        raise _outside(principal, workspace)
    if not principal.may(action):
        whose = "this token has" if principal.is_capped else f"{principal.name} has"
        detail = f"That needs the role {_NEEDS[action]}, and {whose} the role {principal.role}."
        change = f"`skybus users set {principal.name} --role {_NEEDS[action]}`"
        hint = "Use another token." if principal.is_capped else f"An admin can run {change}."
        raise Refusal("forbidden", detail, hint)
    if owner not in (None, principal.name) and not principal.may("administer"):
        raise Refusal.not_yours("That", str(owner))


def _outside(principal: Principal, workspace: str) -> Refusal:
    """The same whether or not the workspace exists."""
    who = "This token" if principal.is_capped else principal.name
    own = sorted(principal.workspaces or ())
    if own:
        named = ", ".join(own[:_MOST_NAMED]) + (" and others" if own[_MOST_NAMED:] else "")
        hint = f"Yours: {named}. Choose with `skybus workspace use {own[0]}`, or `-w {own[0]}`."
    else:
        hint = f"An admin can run `skybus workspace add-member WORKSPACE {principal.name}`."
    return Refusal("forbidden", f"{who} has no access to workspace {workspace[:64]!r}.", hint)
