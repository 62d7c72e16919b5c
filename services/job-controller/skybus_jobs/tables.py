"""The job-controller's tables."""

import sqlalchemy as sa

from skybus_jobs.managed.records import Memory, Stage
from skybus_jobs.pools.records import PoolState, Share
from skybus_jobs.records import Needs, Rank
from skybus_shared.contracts.attempts import Notice, Program, Progress
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.jobs import JobStatus, Listening
from skybus_shared.contracts.managed import Blueprint, ManagedJob, ManagedStatus, TaskAttempt
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.pools import Mould, Pool
from skybus_shared.runtime.notebook import Notebook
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
    sa.Column("listening", Json(Listening)),
    sa.Column("managed_by", sa.Text),
    sa.Column("needs", Json(Needs), nullable=False),
    sa.Column("program", Json(Program), nullable=False),
    sa.Column("cancelled", sa.Text),
    sa.Column("traceparent", sa.Text),
    sa.UniqueConstraint("cluster_id", "id"),
    sa.Index("ix_jobs_unfinished", "cluster_id", postgresql_where=sa.text("ended_at IS NULL")),
)

# Of a cluster's job, of a managed task, or of a worker's setup.
attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("job_uid", sa.Text, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_allowed", sa.Boolean, nullable=False),
    sa.Column("stopping", sa.Boolean, nullable=False),
    sa.Column("ranks", Json(list[Rank]), nullable=False),
    sa.Column("cluster_id", sa.Text, nullable=False),
    sa.Column("notice", Json(Notice)),
    sa.Column("peers", Json(dict[str, str]), nullable=False),
    sa.Column("watcher_kind", sa.Text, nullable=False),
    sa.Column("watcher_key", sa.Text, nullable=False),
    sa.Column("ending", Json(TaskAttempt)),
    sa.UniqueConstraint("job_uid", "epoch"),
    sa.Index(
        "ix_attempts_open",
        "id",
        postgresql_where=sa.text("ending IS NULL AND watcher_kind = 'managed'"),
    ),
)

progress = sa.Table(
    "progress",
    metadata,
    sa.Column("attempt_id", sa.Text, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("stage", sa.Integer, nullable=False),
    sa.Column("progress", Json(Progress), nullable=False),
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

counters = sa.Table(
    "counters",
    metadata,
    sa.Column("workspace", sa.Text, primary_key=True),
    sa.Column("last_managed_id", sa.Integer, nullable=False),
)

# Locked to change its tasks. `managed.records` explains the columns of both.
managed_jobs = sa.Table(
    "managed_jobs",
    metadata,
    sa.Column("uid", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("id", sa.Integer, nullable=False),
    sa.Column("name", sa.Text),
    sa.Column("folded_name", sa.Text),  # For searches: Postgres's own lower() may know only ASCII.
    sa.Column("status", named(ManagedStatus), nullable=False),
    sa.Column("pool", sa.Text),
    sa.Column("place", sa.Text),
    sa.Column("submitted_at", TIME, nullable=False),
    sa.Column("ended_at", TIME),
    sa.Column("published", Json(ManagedJob), nullable=False),
    sa.Column("pool_uid", sa.Text),
    sa.Column("parent_uid", sa.Text),
    sa.Column("secrets_id", sa.Text),
    sa.Column("cancelled", sa.Text),
    sa.Column("begun_at", TIME, nullable=False),
    sa.Column("resync_at", TIME),
    sa.Column("expired", sa.Boolean, nullable=False),
    sa.Column("traceparent", sa.Text),
    sa.UniqueConstraint("workspace", "id"),
    # A filter that matches few jobs reads this, and not the table, whose rows are far wider.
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
    sa.Index("ix_managed_open", "workspace", "id", postgresql_where=sa.text("ended_at IS NULL")),
    sa.Index("ix_managed_parent", "parent_uid", postgresql_where=sa.text("ended_at IS NULL")),
    sa.Index("ix_managed_secrets", "secrets_id", postgresql_where=sa.text("secrets_id <> ''")),
)

blueprints = sa.Table(
    "blueprints",
    metadata,
    sa.Column("job_uid", sa.Text, sa.ForeignKey("managed_jobs.uid"), primary_key=True),
    sa.Column("blueprint", Json(Blueprint), nullable=False),
)

tasks = sa.Table(
    "tasks",
    metadata,
    sa.Column("uid", sa.Text, primary_key=True),
    sa.Column("job_uid", sa.Text, sa.ForeignKey("managed_jobs.uid"), nullable=False),
    sa.Column("index", sa.Integer, nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("copy", sa.Integer, nullable=False),
    sa.Column("name", sa.Text),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("stage", named(Stage), nullable=False),
    sa.Column("status", named(ManagedStatus), nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("cancelled", sa.Text),
    sa.Column("cancel_at", TIME),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("recoveries", sa.Integer, nullable=False),
    sa.Column("exit_code", sa.Integer),
    sa.Column("cluster", sa.Text),
    sa.Column("machine", Json(Machine)),
    sa.Column("checkpoint_at", TIME),
    sa.Column("cost", sa.Double, nullable=False),
    sa.Column("saved", sa.Double),
    sa.Column("started_at", TIME),
    sa.Column("ended_at", TIME),
    sa.Column("memory", Json(Memory)),
    sa.UniqueConstraint("job_uid", "index"),
    sa.Index("ix_tasks_stage", "job_uid", "stage", "step", "index"),
)

# When a task began to wait, and why: see managed/waits.py.
task_marks = sa.Table(
    "task_marks",
    metadata,
    sa.Column("task_uid", sa.Text, primary_key=True),
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("time", TIME, nullable=False),
    sa.Column("status", named(ManagedStatus), nullable=False),
    sa.Column("reason", sa.Text),
)

# Whom the news of a managed cluster wakes, until that cluster is gone.
holds = sa.Table(
    "holds",
    metadata,
    sa.Column("cluster_id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
)

# The journal of a managed job or a pool.
notebook = Notebook(metadata)

# Runs of `event_callback` that are due.
callbacks = sa.Table(
    "callbacks",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("job_uid", sa.Text, nullable=False, index=True),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("variables", Json(dict[str, str]), nullable=False),
)

# Locked to change its seats, after the row of any managed job.
pools = sa.Table(
    "pools",
    metadata,
    sa.Column("uid", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("removed", sa.Boolean, nullable=False),
    sa.Column("ended", sa.Boolean, nullable=False),
    sa.Column("moulds", Json(dict[int, Mould]), nullable=False),
    sa.Column("state", Json(PoolState), nullable=False),
    sa.Column("published", Json(Pool), nullable=False),
    sa.Index(
        "ix_pools_name", "workspace", "name", unique=True, postgresql_where=sa.text("NOT removed")
    ),
)

# A task's place in a pool's queue, and then on a worker. Its job adds and removes the row.
seats = sa.Table(
    "seats",
    metadata,
    sa.Column("task_uid", sa.Text, primary_key=True),
    sa.Column("pool_uid", sa.Text, nullable=False),
    sa.Column("job_uid", sa.Text, nullable=False),
    sa.Column("job_id", sa.Integer, nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("index", sa.Integer, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("priority", sa.Integer, nullable=False),
    sa.Column("answered_at", TIME),
    sa.Column("share", Json(Share)),
    sa.Column("refusal", sa.Text),
    sa.Column("evict_at", TIME),
    sa.Index("ix_seats_pool", "pool_uid", "answered_at"),
    sa.Index("ix_seats_job", "job_uid", "answered_at"),
)
