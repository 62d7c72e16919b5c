"""The index of logs."""

import sqlalchemy as sa

from skybus_logs.ordering import Gap
from skybus_shared.contracts.logs import LogTags
from skybus_shared.runtime.tables import TIME, Json, owner_columns

metadata = sa.MetaData()

# A row outlives its bytes, to tell readers what became of them.
logs = sa.Table(
    "logs",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    *owner_columns(),
    sa.Column("job_uid", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("rank", sa.Integer, nullable=False),
    # Every byte before `size` is here or in a gap. Those before `packed` are in the object store.
    sa.Column("size", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("packed", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("closed", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("final_size", sa.BigInteger),
    sa.Column("gaps", Json(list[Gap]), nullable=False, server_default="[]"),
    sa.Column("tags", Json(LogTags), nullable=False, server_default="{}"),
    sa.Column("written_at", TIME),  # Of its newest piece.
    sa.UniqueConstraint("job_uid", "attempt", "rank"),
)

# A piece is a fresh chunk with its `data`, or a packed segment with its `object_key`.
pieces = sa.Table(
    "pieces",
    metadata,
    sa.Column("log_id", sa.BigInteger, sa.ForeignKey("logs.id"), primary_key=True),
    sa.Column("stop", sa.BigInteger, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("marks", sa.ARRAY(sa.BigInteger), nullable=False),
    sa.Column("data", sa.LargeBinary),
    sa.Column("object_key", sa.Text),
    sa.Column("written_at", TIME, nullable=False, index=True),  # Of its last byte.
)

# How much of a log an outside store has taken.
cursors = sa.Table(
    "cursors",
    metadata,
    sa.Column("log_id", sa.BigInteger, sa.ForeignKey("logs.id"), primary_key=True),
    sa.Column("store", sa.Text, primary_key=True),
    sa.Column("sent", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("owed", sa.BigInteger, nullable=False),  # The log's size, for the index below.
    sa.Column("due_at", TIME, nullable=False, server_default=sa.func.now()),
    sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
    sa.Index("ix_cursors_behind", "store", "due_at", postgresql_where=sa.text("sent < owed")),
)
