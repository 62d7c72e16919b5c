"""The index of logs."""

import sqlalchemy as sa

from skybus_shared.runtime.tables import owner_columns

metadata = sa.MetaData()

logs = sa.Table(
    "logs",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    *owner_columns(),
    sa.Column("job_uid", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("rank", sa.Integer, nullable=False),
    # Every byte before `size` is here or lost. Those before `packed` are in the object store.
    sa.Column("size", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("packed", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("closed", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("final_size", sa.BigInteger),
    # Pairs of offsets, between which the bytes never came.
    sa.Column("lost", sa.ARRAY(sa.BigInteger), nullable=False, server_default="{}"),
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
)
