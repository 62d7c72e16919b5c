"""For the statements that nearly every call or pass makes, which cost more in SQLAlchemy than in
Postgres. SQLAlchemy compiles each once and converts its values, and the driver alone runs it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.sql.compiler import SQLCompiler

from skybus_shared.runtime.pool import driver_of, outage_if_closed, to_json

Row = sa.Row[*tuple[Any, ...]]
Convert = Callable[[Any], Any]

_DIALECT = dialect(paramstyle="numeric_dollar", json_serializer=to_json)  # type: ignore[no-untyped-call]


class _Compiled:
    def __init__(self, statement: sa.ClauseElement, names: Sequence[str]) -> None:
        compiled = statement.compile(dialect=_DIALECT, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        if compiled.prefetch:
            raise TypeError(f"{compiled.prefetch[0]} has a default that only SQLAlchemy fills in")
        expanded = compiled.construct_expanded_state(dict.fromkeys(names))
        converters: dict[str, Convert | None] = {
            name: bound.type.dialect_impl(_DIALECT).bind_processor(_DIALECT)
            for bound, name in compiled.bind_names.items()
        } | dict(expanded.processors)
        self.sql = expanded.statement
        self._fixed = expanded.parameters
        self._slots = [(name, converters.get(name)) for name in expanded.positiontup or ()]

    def arguments(self, values: Mapping[str, Any]) -> list[Any]:
        given = {**self._fixed, **values}
        return [convert(given[name]) if convert else given[name] for name, convert in self._slots]


class Prepared:
    """An insert or an update writes the columns that its values name. Lists must be fixed ones,
    or arrays. Rows are read by name or by position."""

    def __init__(self, statement: sa.ClauseElement | str) -> None:
        self._statement = sa.text(statement) if isinstance(statement, str) else statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}
        self._make_row: Callable[[Iterable[Any]], Row] | None = None
        self._converters: list[tuple[int, Convert]] = []

    async def rows(self, db: AsyncConnection, values: Mapping[str, Any] = {}) -> list[Row]:
        compiled, driver = self._compiled_for(values), driver_of(db)
        with outage_if_closed(driver):
            records = await driver.fetch(compiled.sql, *compiled.arguments(values))
        return [self._row(record) for record in records]

    async def first(self, db: AsyncConnection, values: Mapping[str, Any] = {}) -> Row | None:
        return next(iter(await self.rows(db, values)), None)

    async def one(self, db: AsyncConnection, values: Mapping[str, Any] = {}) -> Row:
        (row,) = await self.rows(db, values)
        return row

    async def run(self, db: AsyncConnection, *each: Mapping[str, Any]) -> None:
        """Once for each set of values, in one round trip. All must have the same names."""
        if len(each) == 1:
            await self.rows(db, each[0])
        elif each:
            compiled, driver = self._compiled_for(each[0]), driver_of(db)
            with outage_if_closed(driver):
                await driver.executemany(compiled.sql, list(map(compiled.arguments, each)))

    def _compiled_for(self, values: Mapping[str, Any]) -> _Compiled:
        if (names := tuple(values)) not in self._compiled:
            self._compiled[names] = _Compiled(self._statement, names)
        return self._compiled[names]

    def _row(self, record: Any) -> Row:
        if self._make_row is None:
            self._converters = _converters_of(self._statement, len(record))
            self._make_row = sa.result_tuple(list(record.keys()))
        values = list(record)
        for position, convert in self._converters:
            values[position] = convert(values[position])
        return self._make_row(values)


def _converters_of(statement: sa.ClauseElement, width: int) -> list[tuple[int, Convert]]:
    """The driver has parsed all but our own models and enums."""
    columns = list(getattr(statement, "exported_columns", ()))
    if columns and len(columns) != width:
        raise TypeError("its columns cannot be told by their positions")
    return [
        (position, convert)
        for position, column in enumerate(columns)
        if isinstance(column.type, sa.TypeDecorator | sa.Enum)
        and (convert := column.type.dialect_impl(_DIALECT).result_processor(_DIALECT, None))
    ]
