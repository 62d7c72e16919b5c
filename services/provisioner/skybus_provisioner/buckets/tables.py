"""The tables of buckets."""

import sqlalchemy as sa

from skybus_provisioner.buckets.records import Prepared
from skybus_provisioner.tables import metadata
from skybus_shared.contracts.base import Problem
from skybus_shared.contracts.buckets import Bucket, BucketUse
from skybus_shared.runtime.tables import TIME, Json, owner_columns

buckets = sa.Table(
    "buckets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *owner_columns(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("store", sa.Text, nullable=False),
    sa.Column("site", sa.Text, nullable=False),
    sa.Column("mark", sa.Text),  # What the store said of it when we made it.
    sa.Column("published", Json(Bucket), nullable=False),
    sa.UniqueConstraint("workspace", "name", "store", "site", name="uq_buckets_name"),
)

claims = sa.Table(
    "bucket_claims",
    metadata,
    sa.Column("workspace", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("use", Json(BucketUse), nullable=False),
    sa.Column("asked", sa.BigInteger, nullable=False),
    sa.Column("bucket_id", sa.Text, sa.ForeignKey("buckets.id", ondelete="SET NULL"), index=True),
    sa.Column("prepared", Json(Prepared)),
    sa.Column("problem", Json(Problem)),
    sa.Column("doing", sa.Text),
    sa.Column("failing_since", TIME),
)

# What we last put at each key. While the store still gives that stamp, it is not sent again.
sent = sa.Table(
    "bucket_objects",
    metadata,
    sa.Column(
        "bucket_id", sa.Text, sa.ForeignKey("buckets.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("stamp", sa.Text, nullable=False),
)
