"""Routes for tokens."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from skybus_gateway.api.context import Limit, Session, SignedIn
from skybus_gateway.api.tasks import Body
from skybus_gateway.identity import people, rights, tokens
from skybus_gateway.identity.records import Token, UserName
from skybus_gateway.identity.rights import Role
from skybus_gateway.identity.users import principal_of
from skybus_shared.contracts.base import Page, Refusal, now
from skybus_shared.runtime.config import WorkspaceName

router = APIRouter(prefix="/v1/tokens", tags=["tokens"])

_ID = r"^[0-9a-f]{12}$"
_ACTION_OF: dict[Role | None, rights.Action] = {"admin": "administer", "user": "write"}


class NewToken(Body):
    user: UserName | None = Field(default=None, description="For an admin. Default: the caller.")
    name: str | None = Field(default=None, pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,100}$")
    days: float | None = Field(default=None, gt=0, description="Until it expires.")
    role: Role | None = Field(default=None, description="The most that it may do.")
    workspace: WorkspaceName | None = Field(default=None, description="The only one it works in.")


class IssuedToken(Token):
    token: str = Field(description="It is shown only this once.")


def _whose(call: Session, user: str | None) -> str:
    """A capped token that could make or revoke others would be as strong as they are."""
    if call.principal.is_capped:
        detail = "A token that is limited to a role or a workspace cannot manage tokens."
        raise Refusal("forbidden", detail, "Use one that is not, or run `skybus api login`.")
    if user not in (None, call.principal.name):
        call.require("administer")
    return user or call.principal.name


@router.post("")
async def create_token(call: SignedIn, body: NewToken, response: Response) -> IssuedToken:
    """Only this answer has the token's text."""
    identity, limits = call.gateway.identity, call.gateway.config.last_good().tokens
    name, days = _whose(call, body.user), body.days or min(limits.days, limits.max_days)
    if days > limits.max_days:
        detail = f"A token lasts {limits.max_days:g} days at most."
        raise Refusal("invalid", detail, "`tokens.max_days` in config.yaml sets that.")
    if body.role == "admin" and body.workspace:
        raise Refusal("invalid", "A token for one workspace has at most the role user.")
    async with call.gateway.service.transaction() as tx:
        user = await identity.users.get(tx.db, name)
        try:
            rights.authorise(principal_of(user), _ACTION_OF.get(body.role, "read"), body.workspace)
        except Refusal as refusal:
            detail = f"A token cannot be stronger than its user. {refusal}"
            raise Refusal("invalid", detail) from None
        if body.workspace:
            await identity.workspaces.require(tx.db, body.workspace)
        await people.end_invitation(tx.db, user.name)
        token, text = await tokens.issue(
            tx.db,
            user.name,
            kind="api",
            expires_at=now() + timedelta(days=days),
            **body.model_dump(include={"name", "role", "workspace"}),
        )
    call.note(id=token.id, user=user.name, days=days, role=body.role, workspace=body.workspace)
    response.headers["Cache-Control"] = "no-store"
    return IssuedToken(**dict(token), token=text)


@router.get("")
async def list_tokens(
    call: SignedIn,
    user: Annotated[UserName | None, Query(description="For an admin.")] = None,
    all_users: Annotated[bool, Query(description="For an admin.")] = False,
    ended: Annotated[bool, Query(description="Also those that ended in the last month.")] = False,
    after: Annotated[str | None, Query(pattern=_ID)] = None,
    limit: Limit = 200,
) -> Page[Token]:
    """Without their text."""
    name = _whose(call, user)
    if all_users:
        call.require("administer")
    async with call.gateway.service.connection() as db:
        if user:
            name = (await call.gateway.identity.users.get(db, user, removed=True)).name
        chosen = None if all_users and not user else name
        return await tokens.page(db, chosen, ended=ended, after=after, limit=limit)


@router.delete("")
async def revoke_tokens(call: SignedIn, user: UserName) -> Page[Token]:
    """All of one user's, those of their browsers and running jobs too."""
    call.note(user=user)
    async with call.gateway.service.connection() as db:
        found = await call.gateway.identity.users.get(db, _whose(call, user), removed=True)
        return Page[Token](items=await tokens.revoke_all_of(db, found.name))


@router.delete("/{token_id}")
async def revoke_token(call: SignedIn, token_id: Annotated[str, Path(pattern=_ID)]) -> Token:
    """Any token may revoke itself. Its streams and tunnels end within seconds."""
    caller = call.principal
    if token_id != caller.token_id:
        _whose(call, None)
    async with call.gateway.service.connection() as db:
        token = await tokens.find(db, token_id)
        if token is None or not (token.user == caller.name or caller.may("administer")):
            detail = f"You have no token {token_id}."
            raise Refusal("not-found", detail, "See `skybus tokens list`.")
        await tokens.revoke(db, token_id)
        return await tokens.find(db, token_id) or token
