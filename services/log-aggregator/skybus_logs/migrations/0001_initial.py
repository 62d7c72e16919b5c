"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from skybus_shared.runtime.migrating import runtime_tables

revision = "0001"
down_revision = None
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    runtime_tables.create_v1()
    op.create_table(
        "logs",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("job_uid", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("rank", sa.Integer, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("packed", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("closed", sa.Boolean, nullable=False, server_default="false"),
        sa.Column("final_size", sa.BigInteger),
        sa.Column("gaps", JSONB, nullable=False, server_default="[]"),
        sa.Column("tags", JSONB, nullable=False, server_default="{}"),
        sa.Column("written_at", TIME),
        sa.UniqueConstraint("job_uid", "attempt", "rank"),
    )
    op.create_table(
        "pieces",
        sa.Column("log_id", sa.BigInteger, sa.ForeignKey("logs.id"), primary_key=True),
        sa.Column("stop", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("marks", sa.ARRAY(sa.BigInteger), nullable=False),
        sa.Column("data", sa.LargeBinary),
        sa.Column("object_key", sa.Text),
        sa.Column("written_at", TIME, nullable=False, index=True),
    )
    op.create_table(
        "cursors",
        sa.Column("log_id", sa.BigInteger, sa.ForeignKey("logs.id"), primary_key=True),
        sa.Column("store", sa.Text, primary_key=True),
        sa.Column("sent", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("owed", sa.BigInteger, nullable=False),
        sa.Column("due_at", TIME, nullable=False, server_default=sa.func.now()),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Index("ix_cursors_behind", "store", "due_at", postgresql_where=sa.text("sent < owed")),
    )
    # These bytes stay for seconds, so compressing them is wasted work.
    op.execute("ALTER TABLE pieces ALTER COLUMN data SET STORAGE EXTERNAL")
