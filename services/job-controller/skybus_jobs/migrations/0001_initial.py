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
        sa.Column("listening", JSONB),
        sa.Column("managed_by", sa.Text),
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
        "cancels",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("cluster_id", sa.Text, nullable=False, index=True),
        sa.Column("job_uids", JSONB, nullable=False),
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("job_uid", sa.Text, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("run_allowed", sa.Boolean, nullable=False),
        sa.Column("stopping", sa.Boolean, nullable=False),
        sa.Column("ranks", JSONB, nullable=False),
        sa.Column("cluster_id", sa.Text, nullable=False),
        sa.Column("notice", JSONB),
        sa.Column("peers", JSONB, nullable=False),
        sa.Column("watcher_kind", sa.Text, nullable=False),
        sa.Column("watcher_key", sa.Text, nullable=False),
        sa.Column("ending", JSONB),
        sa.UniqueConstraint("job_uid", "epoch"),
        sa.Index(
            "ix_attempts_open",
            "id",
            postgresql_where=sa.text("ending IS NULL AND watcher_kind = 'managed'"),
        ),
    )
    op.create_table(
        "progress",
        sa.Column("attempt_id", sa.Text, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("stage", sa.Integer, nullable=False),
        sa.Column("progress", JSONB, nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("workspace", sa.Text, primary_key=True),
        sa.Column("last_managed_id", sa.Integer, nullable=False),
    )
    op.create_table(
        "managed_jobs",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("folded_name", sa.Text),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("pool", sa.Text),
        sa.Column("place", sa.Text),
        sa.Column("submitted_at", TIME, nullable=False),
        sa.Column("ended_at", TIME),
        sa.Column("published", JSONB, nullable=False),
        sa.Column("pool_uid", sa.Text),
        sa.Column("parent_uid", sa.Text),
        sa.Column("secrets_id", sa.Text),
        sa.Column("cancelled", sa.Text),
        sa.Column("begun_at", TIME, nullable=False),
        sa.Column("resync_at", TIME),
        sa.Column("expired", sa.Boolean, nullable=False),
        sa.Column("traceparent", sa.Text),
        sa.UniqueConstraint("workspace", "id"),
        sa.Index(
            "ix_managed_listed",
            "workspace",
            "id",
            postgresql_include=[
                "owner",
                "status",
                "folded_name",
                "pool",
                "parent_uid",
                "place",
                "submitted_at",
            ],
        ),
        sa.Index("ix_managed_owner", "workspace", "owner", "id"),
        sa.Index("ix_managed_status", "workspace", "status", "id"),
        sa.Index("ix_managed_name", "workspace", "name", "id"),
        sa.Index(
            "ix_managed_open", "workspace", "id", postgresql_where=sa.text("ended_at IS NULL")
        ),
        sa.Index("ix_managed_parent", "parent_uid", postgresql_where=sa.text("ended_at IS NULL")),
        sa.Index("ix_managed_secrets", "secrets_id", postgresql_where=sa.text("secrets_id <> ''")),
    )
    op.create_table(
        "blueprints",
        sa.Column("job_uid", sa.Text, sa.ForeignKey("managed_jobs.uid"), primary_key=True),
        sa.Column("blueprint", JSONB, nullable=False),
    )
    op.create_table(
        "tasks",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("job_uid", sa.Text, sa.ForeignKey("managed_jobs.uid"), nullable=False),
        sa.Column("index", sa.Integer, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("copy", sa.Integer, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("stage", sa.String(32), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("cancelled", sa.Text),
        sa.Column("cancel_at", TIME),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("recoveries", sa.Integer, nullable=False),
        sa.Column("exit_code", sa.Integer),
        sa.Column("cluster", sa.Text),
        sa.Column("machine", JSONB),
        sa.Column("checkpoint_at", TIME),
        sa.Column("cost", sa.Double, nullable=False),
        sa.Column("saved", sa.Double),
        sa.Column("started_at", TIME),
        sa.Column("ended_at", TIME),
        sa.Column("memory", JSONB),
        sa.UniqueConstraint("job_uid", "index"),
        sa.Index("ix_tasks_stage", "job_uid", "stage", "step", "index"),
    )
    op.create_table(
        "task_marks",
        sa.Column("task_uid", sa.Text, primary_key=True),
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("time", TIME, nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text),
    )
    op.create_table(
        "holds",
        sa.Column("cluster_id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
    )
    runtime_tables.create_notes_v1()
    op.create_table(
        "callbacks",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("job_uid", sa.Text, nullable=False, index=True),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("variables", JSONB, nullable=False),
    )
    op.create_table(
        "pools",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("removed", sa.Boolean, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("moulds", JSONB, nullable=False),
        sa.Column("state", JSONB, nullable=False),
        sa.Column("published", JSONB, nullable=False),
        sa.Index(
            "ix_pools_name",
            "workspace",
            "name",
            unique=True,
            postgresql_where=sa.text("NOT removed"),
        ),
    )
    op.create_table(
        "seats",
        sa.Column("task_uid", sa.Text, primary_key=True),
        sa.Column("pool_uid", sa.Text, nullable=False),
        sa.Column("job_uid", sa.Text, nullable=False),
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("index", sa.Integer, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("answered_at", TIME),
        sa.Column("share", JSONB),
        sa.Column("refusal", sa.Text),
        sa.Column("evict_at", TIME),
        sa.Index("ix_seats_pool", "pool_uid", "answered_at"),
        sa.Index("ix_seats_job", "job_uid", "answered_at"),
    )
