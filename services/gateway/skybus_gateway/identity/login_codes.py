"""The codes that carry a sign-in from a browser to the terminal that asked for it.

The browser shows the code and the user types it into the terminal, so someone who sends a victim
their link learns nothing. The code is of no use without the terminal's secret, as in PKCE.
"""

import hashlib
import re
import secrets
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.tables import login_codes

LIFETIME = timedelta(minutes=10)
CHALLENGE = r"[0-9a-f]{64}"  # The SHA-256 of the terminal's secret.
_LETTERS = "23456789ABCDEFGHJKMNPQRSTVWXYZ"  # None looks like another.
_GROUPS = 3  # Of four letters: 58 bits, which cannot be guessed in its lifetime.


async def issue(db: AsyncConnection, user: str, challenge: str) -> str:
    code = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(_GROUPS))
    await db.execute(sa.delete(login_codes).where(login_codes.c.expires_at < sa.func.now()))
    terms = {"digest": _digest(challenge, code), "expires_at": sa.func.now() + LIFETIME}
    await db.execute(sa.insert(login_codes).values(user=user, **terms))
    return code


async def redeem(db: AsyncConnection, secret: str, code: str) -> str | None:
    """Returns the user, once."""
    digest = _digest(hashlib.sha256(secret.encode()).hexdigest(), code)
    using = sa.delete(login_codes).filter_by(digest=digest).returning(login_codes.c.user)
    user: str | None = await db.scalar(using.where(login_codes.c.expires_at > sa.func.now()))
    return user


async def withdraw(db: AsyncConnection, user: str) -> None:
    await db.execute(sa.delete(login_codes).filter_by(user=user))


def _digest(challenge: str, code: str) -> bytes:
    letters = re.sub(r"[^0-9A-Z]", "", code.upper())
    return hashlib.sha256(f"{challenge} {letters}".encode()).digest()
