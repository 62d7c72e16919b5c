"""Makes, finds and revokes tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.identity.records import Token
from skybus_gateway.identity.rights import Role, TokenKind
from skybus_gateway.tables import tokens
from skybus_shared.contracts.base import Page, Refusal, now
from skybus_shared.runtime.prepared import Prepared

PREFIX = "skybus_"  # So that scanners, and our own masking, know one.
MAX_OF_A_USER = 200  # Of those made by hand that still work.
_FORM = re.compile(PREFIX + r"[0-9a-f]{12}_[0-9a-f]{64}")
_KEPT_AFTER_END = timedelta(days=30)
_USE_NOTED_EVERY = timedelta(minutes=1)

_PUBLIC = tokens.c[tuple(Token.model_fields)]
_BY_DIGEST = Prepared(
    sa.select(*_PUBLIC, tokens.c.voucher, tokens.c.subject).filter_by(digest=sa.bindparam("digest"))
)
_WORKS = tokens.c.revoked_at.is_(None) & sa.func.coalesce(tokens.c.expires_at > sa.func.now(), True)
_REVOKE = sa.update(tokens).where(_WORKS).values(revoked_at=sa.func.now()).returning(*_PUBLIC)


class HeldToken(Token):
    voucher: str | None  # Of a session that another token opened: see `Identity.voucher_of`.


def _digest(text: str) -> bytes:
    """A token has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(text.encode()).digest()


async def issue(
    db: AsyncConnection,
    user: str,
    *,
    kind: TokenKind,
    expires_at: datetime | None,
    name: str | None = None,
    role: Role | None = None,
    workspace: str | None = None,
    subject: str | None = None,
    voucher: str | None = None,
) -> tuple[Token, str]:
    """Returns its record, and its text, which cannot be had again."""
    if kind == "api":
        held = sa.select(sa.func.count()).where(_WORKS, tokens.c.user == user)
        if (await db.execute(held.where(tokens.c.kind == kind))).scalar_one() >= MAX_OF_A_USER:
            detail = f"{user} has {MAX_OF_A_USER} tokens, which is the limit."
            raise Refusal("conflict", detail, "Revoke some with `skybus tokens revoke`.")
    token_id = secrets.token_hex(6)
    text = f"{PREFIX}{token_id}_{secrets.token_hex(32)}"
    adding = sa.insert(tokens).values(id=token_id, digest=_digest(text), user=user, kind=kind)
    terms = {"name": name, "role": role, "workspace": workspace, "subject": subject}
    adding = adding.values(expires_at=expires_at, voucher=voucher, **terms)
    row = await db.execute(adding.returning(*_PUBLIC))
    return Token.model_validate(row.one()._mapping), text


def has_the_form(text: str) -> bool:
    return bool(_FORM.fullmatch(text))


async def recognise(db: AsyncConnection, text: str, about: str | None = None) -> HeldToken | None:
    """Also one that no longer works. With `about`, only one of that subject."""
    row = await _BY_DIGEST.first(db, {"digest": _digest(text)})
    return HeldToken.model_validate(row._asdict()) if row and about in (None, row.subject) else None


def why_it_ended(token: Token) -> str | None:
    what = "session" if token.kind == "session" else "token"
    if token.revoked_at:
        how = "ended with its job's attempt" if token.kind == "job" else "was revoked"
        return f"The {what} {how} at {token.revoked_at:%F %R} UTC."
    if token.expires_at and token.expires_at <= now():
        return f"The {what} expired at {token.expires_at:%F %R} UTC."
    return None


async def note_use(db: AsyncConnection, token: Token) -> None:
    if token.last_used_at is None or now() - token.last_used_at > _USE_NOTED_EVERY:
        await db.execute(sa.update(tokens).filter_by(id=token.id).values(last_used_at=now()))


async def find(db: AsyncConnection, token_id: str) -> Token | None:
    row = (await db.execute(sa.select(*_PUBLIC).filter_by(id=token_id))).first()
    return Token.model_validate(row._mapping) if row else None


async def ended_among(db: AsyncConnection, session_ids: list[str]) -> list[str]:
    chosen = tokens.c.id.in_(session_ids) & (tokens.c.kind == "session")
    return list(await db.scalars(sa.select(tokens.c.id).where(chosen, ~_WORKS)))


async def page(
    db: AsyncConnection, user: str | None, *, ended: bool, after: str | None, limit: int
) -> Page[Token]:
    listing = sa.select(*_PUBLIC).where(tokens.c.id > (after or ""), sa.true() if ended else _WORKS)
    if user is not None:
        listing = listing.filter_by(user=user)
    rows = await db.execute(listing.order_by(tokens.c.id).limit(limit + 1))
    found = [Token.model_validate(row._mapping) for row in rows]
    return Page[Token].cut(found, limit, lambda last: last.id)


async def revoke(db: AsyncConnection, token_id: str) -> None:
    await db.execute(_REVOKE.where((tokens.c.id == token_id) | (tokens.c.voucher == token_id)))


async def revoke_about(db: AsyncConnection, subject: str) -> None:
    if ended := (await db.scalars(_REVOKE.where(tokens.c.subject == subject))).all():
        await db.execute(_REVOKE.where(tokens.c.voucher.in_(ended)))


async def revoke_all_of(db: AsyncConnection, user: str) -> list[Token]:
    rows = await db.execute(_REVOKE.where(tokens.c.user == user))
    return [Token.model_validate(row._mapping) for row in rows]


async def revoke_all_in(db: AsyncConnection, workspace: str) -> None:
    await db.execute(_REVOKE.where(tokens.c.workspace == workspace))


async def forget_old(db: AsyncConnection) -> None:
    ended_at = sa.func.least(tokens.c.revoked_at, tokens.c.expires_at)
    await db.execute(sa.delete(tokens).where(ended_at < now() - _KEPT_AFTER_END))
