"""For the few reads that nearly every call makes, where SQLAlchemy costs more than Postgres."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.ext.asyncio import AsyncConnection

_DIALECT = dialect()  # type: ignore[no-untyped-call]


class PreparedRead:
    """It is compiled once, and run by the driver alone. So its values must be plain ones."""

    def __init__(self, select: sa.Select[*tuple[Any, ...]]) -> None:
        compiled = select.compile(dialect=_DIALECT)
        unset = {name: None for name, bound in compiled.binds.items() if bound.required}
        expanded = compiled.construct_expanded_state(unset)
        self._sql = expanded.statement
        self._names = expanded.positiontup or ()
        self._fixed = {
            name: each for name, each in expanded.parameters.items() if name not in unset
        }

    async def rows(self, db: AsyncConnection, **values: object) -> list[dict[str, Any]]:
        """As the driver gives them: JSON is parsed, and not yet a model."""
        assert db.sync_connection is not None
        driver = db.sync_connection.connection.driver_connection
        assert driver is not None
        values = {**self._fixed, **values}
        try:
            rows = await driver.fetch(self._sql, *(values[name] for name in self._names))
        except Exception as error:
            if driver.is_closed():  # Not each of the driver's errors tells of the outage.
                raise DisconnectionError from error
            raise
        return list(map(dict, rows))
