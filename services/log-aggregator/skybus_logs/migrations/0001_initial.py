"""The first tables."""

import sqlalchemy as sa
from alembic import op

from skybus_shared.runtime.migrating import runtime_tables

revision = "0001"
down_revision = None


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
        sa.Column("lost", sa.ARRAY(sa.BigInteger), nullable=False, server_default="{}"),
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
    )
    # These bytes stay for seconds, so compressing them is wasted work.
    op.execute("ALTER TABLE pieces ALTER COLUMN data SET STORAGE EXTERNAL")
