"""The provisioner's tables. `records` explains the columns."""

import sqlalchemy as sa

from skybus_provisioner.providers.protocol import Instance, NodeRef
from skybus_provisioner.providers.volumes import NodeVolume
from skybus_provisioner.records import (
    Ceiling,
    Effort,
    Groundwork,
    NodeState,
    Ports,
    Role,
    Script,
    Ticket,
    Waiter,
)
from skybus_provisioner.volumes.records import VolumeRecord
from skybus_shared.contracts.attempts import Notice, Progress
from skybus_shared.contracts.base import Problem, now
from skybus_shared.contracts.budgets import Budget
from skybus_shared.contracts.clusters import (
    AutostopRule,
    Cluster,
    ClusterStatus,
    Hooks,
    RegistryAccount,
)
from skybus_shared.contracts.placement import Demand, Machine
from skybus_shared.contracts.utilisation import IdleGpus
from skybus_shared.contracts.volumes import Volume
from skybus_shared.runtime.tables import TIME, Json, named, owner_columns
from skybus_shared.spec import Resources

metadata = sa.MetaData()


def _cluster_id(*, primary_key: bool = False) -> sa.Column[str]:
    key = sa.ForeignKey("clusters.id")
    return sa.Column("cluster_id", sa.Text, key, nullable=False, primary_key=primary_key)


# Lines of the files in `providers/` that all replicas need: see remembering.py.
remembered = sa.Table(
    "remembered",
    metadata,
    sa.Column("path", sa.Text, primary_key=True),
    sa.Column("line", sa.Text, primary_key=True),
)
installation = sa.Table(
    "installation",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("holds_strays", sa.Boolean, nullable=False, server_default="false"),
)

clusters = sa.Table(
    "clusters",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("created_at", TIME, nullable=False),
    sa.Column("demand", Json(Demand), nullable=False),
    sa.Column("machine", Json(Machine)),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("resources", Json(Resources)),
    sa.Column("registry", Json(RegistryAccount)),
    sa.Column("clone_of", Json(NodeRef)),
    sa.Column("groundwork", Json(list[Groundwork]), nullable=False),
    sa.Column("uses_volumes", sa.Boolean, nullable=False),
    sa.Column("volumes", Json(list[NodeVolume]), nullable=False),
    sa.Column("ports", Json(Ports), nullable=False),
    sa.Column("effort", Json(Effort), nullable=False),
    sa.Column("wanted", named(ClusterStatus), nullable=False),
    sa.Column("why_wanted", sa.Text),
    sa.Column("deadline", TIME),
    sa.Column("status", named(ClusterStatus), nullable=False),
    sa.Column("status_since", TIME, nullable=False),
    sa.Column("was_up", sa.Boolean, nullable=False),
    sa.Column("trouble", sa.Text),
    sa.Column("autostop", Json(AutostopRule)),
    sa.Column("autostopped", sa.Boolean, nullable=False),
    sa.Column("stops", sa.Integer, nullable=False),
    sa.Column("idle_since", TIME, nullable=False),
    sa.Column("desired_version", sa.BigInteger, nullable=False),
    sa.Column("waiters", Json(list[Waiter]), nullable=False),
    sa.Column("managed_by", sa.Text),
    sa.Column("hooks", Json(Hooks)),
    sa.Column("hook_runs", sa.Integer, nullable=False),
    sa.Column("problem", Json(Problem)),
    sa.Column("cost", sa.Double, nullable=False),
    sa.Column("job_name", sa.Text),
    sa.Column("task_uid", sa.Text, index=True),
    sa.Column("refusable", sa.Boolean, nullable=False),
    sa.Column("held_nodes", sa.Integer, nullable=False),
    sa.Column("held_gpus", sa.Numeric, nullable=False),
    sa.Column("held_price", sa.Numeric, nullable=False),
    sa.Column("ticket", Json(Ticket)),
    sa.Column("published", Json(Cluster)),
    sa.Index("ix_clusters_name", "workspace", "name", "created_at"),
    # A name is free again as soon as its cluster is on the way out.
    sa.Index(
        "ix_clusters_live_name",
        *("workspace", "name"),
        unique=True,
        postgresql_where=sa.text("wanted <> 'TERMINATED'"),
    ),
    sa.Index(
        "ix_clusters_listed",
        *("workspace", "name", "id"),
        postgresql_where=sa.text("status <> 'TERMINATED'"),
    ),
    sa.Index(
        "ix_clusters_unmanaged",
        *("workspace", "name", "id"),
        postgresql_where=sa.text("status <> 'TERMINATED' AND managed_by IS NULL"),
    ),
)

nodes = sa.Table(
    "nodes",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _cluster_id(),
    sa.Column("index", sa.Integer, nullable=False),
    sa.Column("state", named(NodeState), nullable=False),
    sa.Column("settles_at", TIME),
    sa.Column("instance", Json(Instance)),
    sa.Column("linked", sa.Boolean, nullable=False),
    sa.Column("link_error", sa.Text),
    sa.Column("tunnels", sa.Integer, nullable=False),
    sa.Column("agent", sa.Text),
    sa.Column("unknown_jobs", sa.Integer),
    sa.Column("role", named(Role), nullable=False),
    sa.Column("called_at", TIME),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("deletes", sa.Integer, nullable=False),
    sa.Column("reclaim_at", TIME),
    sa.Column("usage_id", sa.Text),
    sa.Column("site", sa.Text),
    sa.Column("rest_id", sa.Text),
    sa.Column("state_since", TIME, nullable=False),
    sa.Index("ix_nodes_cluster", "cluster_id"),
    sa.Index(
        "ix_nodes_live", "id", postgresql_where=sa.text("state <> 'GONE' OR called_at IS NOT NULL")
    ),
)

# The provisioning log.
notes = sa.Table(
    "notes",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    _cluster_id(),
    sa.Column("node_index", sa.Integer),
    sa.Column("time", TIME, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Index("ix_notes_cluster", "cluster_id", "id"),
)

# What autostop knows of jobs, from their events. A job that has ended never opens again.
known_jobs = sa.Table(
    "known_jobs",
    metadata,
    _cluster_id(primary_key=True),
    sa.Column("uid", sa.Text, primary_key=True),
    sa.Column("ended", sa.Boolean, nullable=False),
    sa.Column("known_since", TIME, nullable=False, server_default=sa.func.now()),
    sa.Index("ix_known_jobs_open", "cluster_id", postgresql_where=sa.text("NOT ended")),
)

assignments = sa.Table(
    "assignments",
    metadata,
    sa.Column("attempt_id", sa.Text, primary_key=True),
    sa.Column("node_id", sa.Text, sa.ForeignKey("nodes.id"), primary_key=True),
    _cluster_id(),
    *owner_columns(),
    sa.Column("job_uid", sa.Text, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("rank", sa.Integer, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_allowed", sa.Boolean, nullable=False),
    sa.Column("cancel", sa.Boolean, nullable=False),
    sa.Column("script", Json(Script)),
    sa.Column("progress", Json(Progress), nullable=False),
    sa.Column("done", sa.Boolean, nullable=False),
    sa.Column("traceparent", sa.Text),
    sa.Column("notice", Json(Notice)),
    sa.Column("peers", Json(dict[str, str]), nullable=False),
    sa.Column("is_hook", sa.Boolean, nullable=False),
    sa.Column("job_id", sa.Integer, nullable=False),
    sa.Column("job_name", sa.Text),
    sa.Column("gpus", sa.Integer, nullable=False),
    sa.Column("changed_at", TIME, nullable=False, onupdate=now, index=True),
    sa.Index("ix_assignments_open", "cluster_id", "node_id", postgresql_where=sa.text("NOT done")),
    sa.Index("ix_assignments_hooks", "cluster_id", postgresql_where=sa.text("is_hook")),
)

# The last whole checkpoint, and the artifacts, of each rank of a managed task.
saves = sa.Table(
    "saves",
    metadata,
    sa.Column("job_uid", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    *owner_columns(),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("manifest", sa.Text, nullable=False),
    sa.Column("files", sa.Integer, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("saved_at", TIME, nullable=False),
)

# Locked after the row of any cluster, in order of id.
volumes = sa.Table(
    "volumes",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("deleting", sa.Boolean, nullable=False),
    sa.Column("gone", sa.Boolean, nullable=False),
    sa.Column("record", Json(VolumeRecord), nullable=False),
    sa.Column("published", Json(Volume), nullable=False),
    sa.Index(
        "ix_volumes_live_name",
        *("workspace", "name"),
        unique=True,
        postgresql_where=sa.text("NOT deleting"),
    ),
    sa.Index("ix_volumes_listed", "workspace", "name", "id", postgresql_where=sa.text("NOT gone")),
)

# The clusters that hold each volume, or wait for it. Changed under the volume's lock.
volume_uses = sa.Table(
    "volume_uses",
    metadata,
    sa.Column("volume_id", sa.Text, sa.ForeignKey("volumes.id"), primary_key=True),
    sa.Column("cluster_id", sa.Text, primary_key=True, index=True),
    sa.Column("user", sa.Text, nullable=False),
    sa.Column("holds", sa.Boolean, nullable=False),
    sa.Column("since", TIME, nullable=False),
)

tries = sa.Table(
    "tries",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    _cluster_id(),
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("machine", Json(Machine), nullable=False),
    sa.Column("num_nodes", sa.Integer, nullable=False),
    sa.Column("started_at", TIME, nullable=False),
    sa.Column("ended_at", TIME),
    sa.Column("outcome", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Index("ix_tries_cluster", "cluster_id", "id"),
)

usage = sa.Table(
    "usage",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("cluster_id", sa.Text, sa.ForeignKey("clusters.id")),
    *owner_columns(),
    sa.Column("node_id", sa.Text, sa.ForeignKey("nodes.id")),
    sa.Column("node_index", sa.Integer),
    sa.Column("volume", sa.Text),
    sa.Column("instance_id", sa.Text, nullable=False),
    sa.Column("machine", Json(Machine), nullable=False),
    sa.Column("started_at", TIME, nullable=False),
    sa.Column("ended_at", TIME, index=True),
    sa.Column("ended_by", sa.Text),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("cluster", sa.Text),
    sa.Column("managed_by", sa.Text),
    sa.Column("job_name", sa.Text),
    sa.Column("labels", Json(dict[str, str]), nullable=False),
    sa.Column("hourly_price", sa.Numeric, nullable=False),
    sa.Column("changed_at", TIME, nullable=False, default=now, onupdate=now, index=True),
    sa.Index("ix_usage_cluster", "cluster_id", "started_at"),
)

strays = sa.Table(
    "strays",
    metadata,
    sa.Column("cloud", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    *owner_columns(),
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

# GPUs that have been unused for a while. A row counts while its node runs, and until the next stop.
quiet_gpus = sa.Table(
    "quiet_gpus",
    metadata,
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("device", sa.Text, primary_key=True),
    sa.Column("cluster_id", sa.Text, nullable=False, index=True),
    sa.Column("stops", sa.Integer, nullable=False),
    sa.Column("since", TIME, nullable=False),
)

# What each node has used over time, packed: see utilisation/curves.py.
use_curves = sa.Table(
    "use_curves",
    metadata,
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("cluster_id", sa.Text, nullable=False, index=True),
    sa.Column("points", sa.LargeBinary, nullable=False),
    sa.Column("changed_at", TIME, nullable=False, index=True),
)

# Locked to change a cluster's quiet GPUs. `announced` is its `gpu.idle`, until `gpu.busy`.
idle_spells = sa.Table(
    "idle_spells",
    metadata,
    sa.Column("cluster_id", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("announced", Json(IdleGpus)),
)

# A launch locks the rows of its budgets, in order of id, after its cluster's row.
budgets = sa.Table(
    "budgets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("published", Json(Budget), nullable=False),
    sa.Column("ceiling", Json(Ceiling)),
    sa.Index("ix_budgets_target", "scope", "target"),
)
