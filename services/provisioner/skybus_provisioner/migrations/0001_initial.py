"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from skybus_shared.runtime.migrating import runtime_tables
from skybus_shared.runtime.migrating.runtime_tables import TIME

revision = "0001"
down_revision = None


def _cluster_id(*, primary_key: bool = False) -> sa.Column[str]:
    key = sa.ForeignKey("clusters.id")
    return sa.Column("cluster_id", sa.Text, key, nullable=False, primary_key=primary_key)


def upgrade() -> None:
    runtime_tables.create_v1()
    op.create_table(
        "remembered",
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("line", sa.Text, primary_key=True),
    )
    op.create_table(
        "installation",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("holds_strays", sa.Boolean, nullable=False, server_default="false"),
    )
    op.execute("INSERT INTO installation VALUES (replace(gen_random_uuid()::text, '-', ''))")
    op.create_table(
        "clusters",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("demand", JSONB, nullable=False),
        sa.Column("machine", JSONB),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("resources", JSONB),
        sa.Column("registry", JSONB),
        sa.Column("clone_of", JSONB),
        sa.Column("groundwork", JSONB, nullable=False),
        sa.Column("uses_volumes", sa.Boolean, nullable=False),
        sa.Column("volumes", JSONB, nullable=False),
        sa.Column("ports", JSONB, nullable=False),
        sa.Column("effort", JSONB, nullable=False),
        sa.Column("wanted", sa.String(32), nullable=False),
        sa.Column("why_wanted", sa.Text),
        sa.Column("deadline", TIME),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("status_since", TIME, nullable=False),
        sa.Column("was_up", sa.Boolean, nullable=False),
        sa.Column("trouble", sa.Text),
        sa.Column("autostop", JSONB),
        sa.Column("autostopped", sa.Boolean, nullable=False),
        sa.Column("stops", sa.Integer, nullable=False),
        sa.Column("idle_since", TIME, nullable=False),
        sa.Column("desired_version", sa.BigInteger, nullable=False),
        sa.Column("waiters", JSONB, nullable=False),
        sa.Column("managed_by", sa.Text),
        sa.Column("hooks", JSONB),
        sa.Column("hook_runs", sa.Integer, nullable=False),
        sa.Column("problem", JSONB),
        sa.Column("cost", sa.Double, nullable=False),
        sa.Column("job_name", sa.Text),
        sa.Column("task_uid", sa.Text, index=True),
        sa.Column("refusable", sa.Boolean, nullable=False),
        sa.Column("held_nodes", sa.Integer, nullable=False),
        sa.Column("held_gpus", sa.Numeric, nullable=False),
        sa.Column("held_price", sa.Numeric, nullable=False),
        sa.Column("ticket", JSONB),
        sa.Column("published", JSONB),
    )
    op.create_index("ix_clusters_name", "clusters", ["workspace", "name", "created_at"])
    op.create_index(
        "ix_clusters_live_name",
        "clusters",
        ["workspace", "name"],
        unique=True,
        postgresql_where=sa.text("wanted <> 'TERMINATED'"),
    )
    op.create_index(
        "ix_clusters_listed",
        "clusters",
        ["workspace", "name", "id"],
        postgresql_where=sa.text("status <> 'TERMINATED'"),
    )
    op.create_index(
        "ix_clusters_unmanaged",
        "clusters",
        ["workspace", "name", "id"],
        postgresql_where=sa.text("status <> 'TERMINATED' AND managed_by IS NULL"),
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.Text, primary_key=True),
        _cluster_id(),
        sa.Column("index", sa.Integer, nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("settles_at", TIME),
        sa.Column("instance", JSONB),
        sa.Column("linked", sa.Boolean, nullable=False),
        sa.Column("link_error", sa.Text),
        sa.Column("tunnels", sa.Integer, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("unknown_jobs", sa.Integer),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("called_at", TIME),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("deletes", sa.Integer, nullable=False),
        sa.Column("reclaim_at", TIME),
        sa.Column("usage_id", sa.Text),
        sa.Column("site", sa.Text),
        sa.Column("rest_id", sa.Text),
        sa.Column("state_since", TIME, nullable=False),
    )
    op.create_index("ix_nodes_cluster", "nodes", ["cluster_id"])
    op.create_index(
        "ix_nodes_live",
        "nodes",
        ["id"],
        postgresql_where=sa.text("state <> 'GONE' OR called_at IS NOT NULL"),
    )
    op.create_table(
        "notes",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        _cluster_id(),
        sa.Column("node_index", sa.Integer),
        sa.Column("time", TIME, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("ix_notes_cluster", "notes", ["cluster_id", "id"])
    op.create_table(
        "known_jobs",
        _cluster_id(primary_key=True),
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("known_since", TIME, nullable=False, server_default=sa.func.now()),
    )
    op.create_index(
        "ix_known_jobs_open", "known_jobs", ["cluster_id"], postgresql_where=sa.text("NOT ended")
    )
    op.create_table(
        "assignments",
        sa.Column("attempt_id", sa.Text, primary_key=True),
        sa.Column("node_id", sa.Text, sa.ForeignKey("nodes.id"), primary_key=True),
        _cluster_id(),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("job_uid", sa.Text, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("rank", sa.Integer, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("run_allowed", sa.Boolean, nullable=False),
        sa.Column("cancel", sa.Boolean, nullable=False),
        sa.Column("script", JSONB),
        sa.Column("progress", JSONB, nullable=False),
        sa.Column("done", sa.Boolean, nullable=False),
        sa.Column("traceparent", sa.Text),
        sa.Column("notice", JSONB),
        sa.Column("peers", JSONB, nullable=False),
        sa.Column("is_hook", sa.Boolean, nullable=False),
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("job_name", sa.Text),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("changed_at", TIME, nullable=False, index=True),
    )
    op.create_index(
        "ix_assignments_open",
        "assignments",
        ["cluster_id", "node_id"],
        postgresql_where=sa.text("NOT done"),
    )
    op.create_index(
        "ix_assignments_hooks", "assignments", ["cluster_id"], postgresql_where=sa.text("is_hook")
    )
    op.create_table(
        "saves",
        sa.Column("job_uid", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("manifest", sa.Text, nullable=False),
        sa.Column("files", sa.Integer, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("saved_at", TIME, nullable=False),
    )
    op.create_table(
        "volumes",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("deleting", sa.Boolean, nullable=False),
        sa.Column("gone", sa.Boolean, nullable=False),
        sa.Column("record", JSONB, nullable=False),
        sa.Column("published", JSONB, nullable=False),
    )
    op.create_index(
        "ix_volumes_live_name",
        "volumes",
        ["workspace", "name"],
        unique=True,
        postgresql_where="NOT deleting",
    )
    op.create_index(
        "ix_volumes_listed", "volumes", ["workspace", "name", "id"], postgresql_where="NOT gone"
    )
    op.create_table(
        "volume_uses",
        sa.Column("volume_id", sa.Text, sa.ForeignKey("volumes.id"), primary_key=True),
        sa.Column("cluster_id", sa.Text, primary_key=True, index=True),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("holds", sa.Boolean, nullable=False),
        sa.Column("since", TIME, nullable=False),
    )
    op.create_table(
        "tries",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        _cluster_id(),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("machine", JSONB, nullable=False),
        sa.Column("num_nodes", sa.Integer, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME),
        sa.Column("outcome", sa.Text),
        sa.Column("reason", sa.Text),
    )
    op.create_index("ix_tries_cluster", "tries", ["cluster_id", "id"])
    op.create_table(
        "usage",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("cluster_id", sa.Text, sa.ForeignKey("clusters.id")),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("node_id", sa.Text, sa.ForeignKey("nodes.id")),
        sa.Column("node_index", sa.Integer),
        sa.Column("volume", sa.Text),
        sa.Column("instance_id", sa.Text, nullable=False),
        sa.Column("machine", JSONB, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME, index=True),
        sa.Column("ended_by", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("cluster", sa.Text),
        sa.Column("managed_by", sa.Text),
        sa.Column("job_name", sa.Text),
        sa.Column("labels", JSONB, nullable=False),
        sa.Column("hourly_price", sa.Numeric, nullable=False),
        sa.Column("changed_at", TIME, nullable=False, index=True),
    )
    op.create_index("ix_usage_cluster", "usage", ["cluster_id", "started_at"])
    op.create_table(
        "strays",
        sa.Column("cloud", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("region", sa.Text),
        sa.Column("zone", sa.Text),
        sa.Column("site", sa.Text),
        sa.Column("instance_id", sa.Text, nullable=False),
        sa.Column("cluster_name", sa.Text),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("found_at", TIME, nullable=False),
        sa.Column("remove_at", TIME),
        sa.Column("remove_now", sa.Boolean, nullable=False),
        sa.Column("removed_at", TIME),
        sa.Column("error", sa.Text),
    )
    op.create_table(
        "buckets",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("store", sa.Text, nullable=False),
        sa.Column("site", sa.Text, nullable=False),
        sa.Column("mark", sa.Text),
        sa.Column("published", JSONB, nullable=False),
        sa.UniqueConstraint("workspace", "name", "store", "site", name="uq_buckets_name"),
    )
    op.create_table(
        "bucket_claims",
        sa.Column("workspace", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("use", JSONB, nullable=False),
        sa.Column("asked", sa.BigInteger, nullable=False),
        sa.Column(
            "bucket_id", sa.Text, sa.ForeignKey("buckets.id", ondelete="SET NULL"), index=True
        ),
        sa.Column("prepared", JSONB),
        sa.Column("problem", JSONB),
        sa.Column("doing", sa.Text),
        sa.Column("failing_since", TIME),
    )
    op.create_table(
        "bucket_objects",
        sa.Column(
            "bucket_id", sa.Text, sa.ForeignKey("buckets.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text, nullable=False),
    )
    op.create_table(
        "quiet_gpus",
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("device", sa.Text, primary_key=True),
        sa.Column("cluster_id", sa.Text, nullable=False, index=True),
        sa.Column("stops", sa.Integer, nullable=False),
        sa.Column("since", TIME, nullable=False),
    )
    op.create_table(
        "use_curves",
        sa.Column("node_id", sa.Text, primary_key=True),
        sa.Column("cluster_id", sa.Text, nullable=False, index=True),
        sa.Column("points", sa.LargeBinary, nullable=False),
        sa.Column("changed_at", TIME, nullable=False, index=True),
    )
    op.create_table(
        "idle_spells",
        sa.Column("cluster_id", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("announced", JSONB),
    )
    op.create_table(
        "budgets",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("published", JSONB, nullable=False),
        sa.Column("ceiling", JSONB),
    )
    op.create_index("ix_budgets_target", "budgets", ["scope", "target"])
