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
        "queues",
        sa.Column("cluster_id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("cluster", JSONB, nullable=False),
        sa.Column("last_job_id", sa.Integer, nullable=False, server_default="0"),
        sa.Column("synced_at", TIME, nullable=False, server_default=sa.func.now()),
    )
    op.create_index("ix_queues_name", "queues", ["workspace", "name", "created_at"])
    op.create_table(
        "jobs",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("cluster_id", sa.Text, sa.ForeignKey("queues.cluster_id"), nullable=False),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("request_id", sa.Text),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("num_nodes", sa.Integer, nullable=False),
        sa.Column("accelerators", JSONB),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("recoveries", sa.Integer, nullable=False),
        sa.Column("ranks", sa.Integer, nullable=False),
        sa.Column("exit_code", sa.Integer),
        sa.Column("failed_rank", sa.Integer),
        sa.Column("submitted_at", TIME, nullable=False),
        sa.Column("started_at", TIME),
        sa.Column("ended_at", TIME),
        sa.Column("needs", JSONB, nullable=False),
        sa.Column("program", JSONB, nullable=False),
        sa.Column("cancelled", sa.Text),
        sa.Column("traceparent", sa.Text),
        sa.UniqueConstraint("cluster_id", "id"),
    )
    op.create_index(
        "ix_jobs_unfinished", "jobs", ["cluster_id"], postgresql_where=sa.text("ended_at IS NULL")
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("job_uid", sa.Text, sa.ForeignKey("jobs.uid"), nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("run_allowed", sa.Boolean, nullable=False),
        sa.Column("stopping", sa.Boolean, nullable=False),
        sa.Column("ranks", JSONB, nullable=False),
        sa.UniqueConstraint("job_uid", "epoch"),
    )
    op.create_table(
        "cancels",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("cluster_id", sa.Text, nullable=False, index=True),
        sa.Column("job_uids", JSONB, nullable=False),
    )
