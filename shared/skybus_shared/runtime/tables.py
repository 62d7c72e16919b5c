"""The tables that the runtime keeps in each service's schema, and column types for the rest."""

from enum import StrEnum
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.dialects.postgresql import JSONB

from skybus_shared.contracts.base import Model

_KEPT, _SHORT = 32, 4096  # How many of a column's values stay parsed, and up to what length.
TIME = sa.DateTime(timezone=True)
metadata = sa.MetaData()


class Json(sa.TypeDecorator[Any]):
    """A JSONB column that takes and gives values of one type, such as a message model."""

    impl = JSONB(none_as_null=True)
    cache_ok = True

    def __init__(self, holds: Any) -> None:
        super().__init__()
        self.holds = holds
        self._adapter = TypeAdapter(holds)
        is_frozen = isinstance(holds, type) and issubclass(holds, Model)
        self._parse_short = lru_cache(_KEPT * is_frozen)(self._adapter.validate_json)

    def column_expression(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """It is read as text, since the passes over a row meet the same values again and again."""
        return sa.type_coerce(sa.cast(column, sa.Text), self)

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        if not isinstance(value, str):  # It was selected by hand.
            return None if value is None else self._adapter.validate_python(value)
        return (self._parse_short if len(value) < _SHORT else self._adapter.validate_json)(value)


def named(enum: type[StrEnum]) -> sa.Enum:
    """An enum kept as text, so that a new member needs no migration."""
    return sa.Enum(enum, native_enum=False, length=32)


def owner_columns() -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in ("owner", "workspace")]


inbox = sa.Table(
    "inbox",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("received_at", TIME, nullable=False, server_default=sa.func.now(), index=True),
)

outbox = sa.Table(
    "outbox",
    metadata,
    sa.Column("sequence", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("traceparent", sa.Text),
    sa.Column("created_at", TIME, nullable=False, server_default=sa.func.now()),
)

# A row exists only while something is due or being worked on.
leases = sa.Table(
    "leases",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("due_at", TIME),
    sa.Column("wakes", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("traceparent", sa.Text),
    sa.Column("holder", sa.Text),
    sa.Column("token", sa.Text),
    sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
    sa.Index("ix_leases_due", "kind", "due_at", postgresql_where=sa.text("holder IS NULL")),
)

# A process's leases of one kind last until this time.
holders = sa.Table(
    "holders",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("expires_at", TIME, nullable=False),
)
