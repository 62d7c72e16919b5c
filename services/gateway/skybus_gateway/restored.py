"""What the gateway does when its tables have come from a backup."""

import sqlalchemy as sa

from skybus_gateway.tables import audit, tokens
from skybus_shared.runtime.transaction import Transaction

_VALID = sa.select(sa.func.count()).where(
    tokens.c.revoked_at.is_(None),
    tokens.c.expires_at.is_(None) | (tokens.c.expires_at > sa.func.now()),
)


async def after_restore(tx: Transaction) -> list[str]:
    # It explains the hole in the log that comes before it.
    entry = {"operation": "restore_backup", "method": "CLI", "path": "admin restore", "details": {}}
    await tx.db.execute(sa.insert(audit), entry)
    return [
        f"Users, roles, secrets and tokens ({await tx.db.scalar(_VALID)} valid) are as they were "
        "then. What was revoked or removed since works again: check `tokens` and `users`."
    ]
