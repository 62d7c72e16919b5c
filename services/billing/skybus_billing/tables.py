"""Billing's tables. `contracts.costs.Span` and `contracts.inventory.Stint` explain the columns."""

import sqlalchemy as sa

from skybus_shared.contracts.inventory import Mark
from skybus_shared.runtime.tables import TIME, Json, owner_columns

metadata = sa.MetaData()

spans = sa.Table(
    "spans",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("span", sa.Text, nullable=False),
    sa.Column("cluster", sa.Text),
    sa.Column("volume", sa.Text),
    sa.Column("job", sa.Text),
    sa.Column("job_name", sa.Text),
    sa.Column("pool", sa.Text),
    sa.Column("service", sa.Text),
    sa.Column("labels", Json(dict[str, str]), nullable=False),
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
    # Whether `totals` has it as it is now, and what it has of it.
    sa.Column("is_totalled", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("totalled_spent", sa.Numeric, nullable=False, server_default="0"),
    sa.Column("totalled_saved", sa.Numeric, nullable=False, server_default="0"),
    sa.Index("ix_spans_untotalled", "id", postgresql_where=sa.text("NOT is_totalled")),
)

# The sums of the spans that have ended, so that a scrape need not read those.
totals = sa.Table(
    "totals",
    metadata,
    sa.Column("cloud", sa.Text, primary_key=True),
    sa.Column("workspace", sa.Text, primary_key=True),
    sa.Column("pricing", sa.Text, primary_key=True),
    sa.Column("spent", sa.Numeric, nullable=False),
    sa.Column("saved", sa.Numeric, nullable=False),
)

stints = sa.Table(
    "stints",
    metadata,
    sa.Column("node_id", sa.Text, primary_key=True),
    sa.Column("attempt_id", sa.Text, primary_key=True),
    sa.Column("job_id", sa.Integer, nullable=False),
    sa.Column("job_name", sa.Text),
    sa.Column("gpus", sa.Integer, nullable=False),
    sa.Column("started_at", TIME, nullable=False),
    sa.Column("ended_at", TIME),
)

# How far each reading of the provisioner's records has come.
marks = sa.Table(
    "marks",
    metadata,
    sa.Column("reading", sa.Text, primary_key=True),
    sa.Column("mark", Json(Mark)),
)
