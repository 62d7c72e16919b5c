"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from skybus_shared.runtime.migrating import runtime_tables
from skybus_shared.runtime.migrating.runtime_tables import TIME

revision = "0001"
down_revision = None


def upgrade() -> None:
    runtime_tables.create_v1()
    op.create_table(
        "spans",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("span", sa.Text, nullable=False),
        sa.Column("cluster", sa.Text),
        sa.Column("volume", sa.Text),
        sa.Column("job", sa.Text),
        sa.Column("job_name", sa.Text),
        sa.Column("pool", sa.Text),
        sa.Column("service", sa.Text),
        sa.Column("labels", JSONB, nullable=False),
        sa.Column("node_id", sa.Text),
        sa.Column("instance_id", sa.Text, nullable=False),
        sa.Column("cloud", sa.Text, nullable=False),
        sa.Column("region", sa.Text),
        sa.Column("zone", sa.Text),
        sa.Column("instance_type", sa.Text),
        sa.Column("pricing", sa.Text, nullable=False),
        sa.Column("gpu", sa.Text),
        sa.Column("gpus", sa.Numeric, nullable=False),
        sa.Column("machine_price", sa.Numeric, nullable=False),
        sa.Column("spot_saving", sa.Numeric, nullable=False),
        sa.Column("disk_price", sa.Numeric, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME, index=True),
        sa.Column("is_totalled", sa.Boolean, nullable=False, server_default="false"),
        sa.Column("totalled_spent", sa.Numeric, nullable=False, server_default="0"),
        sa.Column("totalled_saved", sa.Numeric, nullable=False, server_default="0"),
        sa.Index("ix_spans_untotalled", "id", postgresql_where=sa.text("NOT is_totalled")),
    )
    op.create_table(
        "totals",
        sa.Column("cloud", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, primary_key=True),
        sa.Column("pricing", sa.Text, primary_key=True),
        sa.Column("spent", sa.Numeric, nullable=False),
        sa.Column("saved", sa.Numeric, nullable=False),
    )
    op.create_table(
        "stints",
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("attempt_id", sa.Text, primary_key=True),
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("job_name", sa.Text),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME),
    )
    op.create_table(
        "marks",
        sa.Column("reading", sa.Text, primary_key=True),
        sa.Column("mark", JSONB),
    )
