"""The job-controller's tables."""

import sqlalchemy as sa

from skybus_jobs.records import Needs, Rank
from skybus_shared.contracts.attempts import Program
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.jobs import JobStatus
from skybus_shared.runtime.tables import TIME, Json, named, owner_columns

metadata = sa.MetaData()

# One for each cluster, with the provisioner's last word on it. Locked to change its jobs.
queues = sa.Table(
    "queues",
    metadata,
    sa.Column("cluster_id", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("created_at", TIME, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("cluster", Json(Cluster), nullable=False),
    sa.Column("last_job_id", sa.Integer, nullable=False, server_default="0"),
    sa.Column("synced_at", TIME, nullable=False, server_default=sa.func.now()),
    sa.Index("ix_queues_name", "workspace", "name", "created_at"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("uid", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("cluster_id", sa.Text, sa.ForeignKey("queues.cluster_id"), nullable=False),
    sa.Column("cluster", sa.Text, nullable=False),
    sa.Column("id", sa.Integer, nullable=False),
    sa.Column("name", sa.Text),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("request_id", sa.Text),
    sa.Column("status", named(JobStatus), nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("priority", sa.Integer, nullable=False),
    sa.Column("num_nodes", sa.Integer, nullable=False),
    sa.Column("accelerators", Json(dict[str, float])),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("recoveries", sa.Integer, nullable=False),
    sa.Column("ranks", sa.Integer, nullable=False),
    sa.Column("exit_code", sa.Integer),
    sa.Column("failed_rank", sa.Integer),
    sa.Column("submitted_at", TIME, nullable=False),
    sa.Column("started_at", TIME),
    sa.Column("ended_at", TIME),
    sa.Column("needs", Json(Needs), nullable=False),
    sa.Column("program", Json(Program), nullable=False),
    sa.Column("cancelled", sa.Text),
    sa.Column("traceparent", sa.Text),
    sa.UniqueConstraint("cluster_id", "id"),
    sa.Index("ix_jobs_unfinished", "cluster_id", postgresql_where=sa.text("ended_at IS NULL")),
)

attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("job_uid", sa.Text, sa.ForeignKey("jobs.uid"), nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_allowed", sa.Boolean, nullable=False),
    sa.Column("stopping", sa.Boolean, nullable=False),
    sa.Column("ranks", Json(list[Rank]), nullable=False),
    sa.UniqueConstraint("job_uid", "epoch"),
)

# Requests that are answered once these jobs have ended.
cancels = sa.Table(
    "cancels",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("cluster_id", sa.Text, nullable=False, index=True),
    sa.Column("job_uids", Json(list[str]), nullable=False),
)
