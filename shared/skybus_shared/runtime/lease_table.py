"""One process's statements on the leases of one kind.

A holder renews its one row in `holders`, however many leases it has. No statement waits for a row
that is locked, since a frozen process may have the lock. None waits for the disk either: if
Postgres loses one in a crash, the work is only done again.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

from skybus_shared.runtime.database import UNSYNCED
from skybus_shared.runtime.pool import Pool
from skybus_shared.runtime.prepared import Prepared, Row

_ALIVE = """
    INSERT INTO holders SELECT :kind, :holder, now() + CAST(:duration AS interval) WHERE {}
    ON CONFLICT (kind, holder) DO UPDATE SET expires_at = excluded.expires_at
"""
_FREED = "holder = NULL, token = NULL, due_at = least(due_at, now())"
_CLAIM = Prepared(f"""
    WITH free AS (
        SELECT key, traceparent FROM leases WHERE kind = :kind AND holder IS NULL
        AND due_at <= now() ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED
    ), claimed AS (
        UPDATE leases
        SET holder = :holder, token = gen_random_uuid()::text, due_at = NULL, traceparent = NULL
        FROM free WHERE kind = :kind AND leases.key = free.key
        RETURNING leases.key, token, wakes, failures, free.traceparent
    ), alive AS ({_ALIVE.format("EXISTS (SELECT FROM free)")})
    SELECT claimed.*, next.* FROM claimed RIGHT JOIN (
        SELECT (
            SELECT date_part('epoch', due_at - now()) FROM leases
            WHERE kind = :kind AND holder IS NULL AND key NOT IN (SELECT key FROM free)
            ORDER BY due_at LIMIT 1
        ) AS due_in, (
            SELECT date_part('epoch', min(expires_at) - now()) FROM holders
            WHERE kind = :kind AND holder <> :spared
        ) AS lapses_in, {UNSYNCED}
    ) AS next ON true
""")
_RENEW = Prepared(f"""
    WITH alive AS ({_ALIVE.format("true")})
    SELECT array_agg(key), array_agg(token), array_agg(wakes), {UNSYNCED}
    FROM leases WHERE kind = :kind AND holder = :holder
""")
_RELEASE = Prepared(f"""
    WITH given AS (
        SELECT * FROM unnest(
            CAST(:key AS text[]), CAST(:token AS text[]), CAST(:delay AS float8[]),
            CAST(:failures AS int[]), CAST(:traceparent AS text[])
        ) AS given (key, token, delay, failures, traceparent)
    ), ours AS (
        SELECT given.*, least(due_at, now() + delay * interval '1 second') AS due_at
        FROM given JOIN leases USING (key, token)
        WHERE kind = :kind AND key = ANY(:key) FOR UPDATE OF leases SKIP LOCKED
    ), done AS (
        DELETE FROM leases USING ours
        WHERE kind = :kind AND leases.key = ours.key AND ours.due_at IS NULL
    ), due AS (
        UPDATE leases SET holder = NULL, token = NULL, due_at = ours.due_at,
            failures = ours.failures, traceparent = coalesce(leases.traceparent, ours.traceparent)
        FROM ours WHERE kind = :kind AND leases.key = ours.key AND ours.due_at IS NOT NULL
    )
    SELECT array(
        SELECT token FROM leases WHERE kind = :kind AND key = ANY(:key) AND token = ANY(:token)
        EXCEPT SELECT token FROM ours
    ), (SELECT date_part('epoch', min(due_at) - now()) FROM ours), {UNSYNCED}
""")
_FREE_LAPSED = Prepared(f"""
    WITH lapsed AS (
        SELECT holder FROM holders WHERE kind = :kind AND holder <> :spared
        AND expires_at <= now() FOR UPDATE SKIP LOCKED
    ), theirs AS (
        SELECT key, holder FROM leases WHERE kind = :kind AND holder IN (SELECT holder FROM lapsed)
    ), freed AS (
        UPDATE leases SET {_FREED} WHERE kind = :kind AND key IN (
            SELECT key FROM leases WHERE kind = :kind AND holder IN (SELECT holder FROM lapsed)
            FOR UPDATE SKIP LOCKED
        )
    )
    DELETE FROM holders WHERE kind = :kind
    AND holder IN (SELECT holder FROM lapsed EXCEPT SELECT holder FROM theirs)
""")
_LAPSE = Prepared("UPDATE holders SET expires_at = now() WHERE kind = :kind AND holder = :holder")
FREE_ALL = f"UPDATE leases SET {_FREED} WHERE holder IS NOT NULL"


class Claim(NamedTuple):
    key: str
    token: str
    wakes: int
    failures: int
    traceparent: str | None


class Claims(NamedTuple):
    taken: list[Claim]
    due_in: float | None  # The seconds until more work is due...
    lapses_in: float | None  # ...and until a holder lapses.


class Release(NamedTuple):
    key: str
    token: str
    delay: float | None  # With none, it waits until it is woken.
    failures: int = 0
    traceparent: str | None = None


class LeaseTable:
    def __init__(self, pool: Pool, kind: str, holder: str) -> None:
        self._pool = pool
        self._kind = kind
        self._holder = holder

    async def claim(self, limit: int, seconds: float, *, is_holding: bool) -> Claims:
        rows = await self._rows(
            _CLAIM,
            limit=limit,
            duration=timedelta(seconds=seconds),
            spared=self._spared(is_holding),
        )
        taken = [Claim._make(row[: len(Claim._fields)]) for row in rows if row.key is not None]
        return Claims(taken, rows[0].due_in, rows[0].lapses_in)

    async def renew(self, seconds: float) -> dict[str, tuple[str, int]]:
        """Returns the key and the count of wakes for each token that is this holder's."""
        keys, tokens, wakes, _ = (await self._rows(_RENEW, duration=timedelta(seconds=seconds)))[0]
        return dict(zip(tokens, zip(keys, wakes, strict=True), strict=True)) if keys else {}

    async def release(self, releases: Collection[Release]) -> tuple[list[str], float | None]:
        """Returns the tokens whose rows were locked, and the seconds until another is due."""
        columns = dict(zip(Release._fields, zip(*releases, strict=True), strict=True))
        locked, due_in, _ = (await self._rows(_RELEASE, **columns))[0]
        return locked, due_in

    async def free_lapsed(self, *, is_holding: bool) -> None:
        await self._rows(_FREE_LAPSED, spared=self._spared(is_holding))

    async def lapse(self) -> None:
        await self._rows(_LAPSE)

    def _spared(self, is_holding: bool) -> str:
        """A process that was only slow does not take its work from itself."""
        return self._holder if is_holding else ""

    async def _rows(self, statement: Prepared, **values: object) -> list[Row]:
        async with self._pool.connection() as db:
            return await statement.rows(db, {"kind": self._kind, "holder": self._holder, **values})
