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
        "price_lists",
        sa.Column("cloud", sa.Text, primary_key=True),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("dated", TIME, nullable=False),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("machines", sa.LargeBinary, nullable=False),
        sa.Column("zones", sa.LargeBinary),
    )
    op.create_table(
        "downloads",
        sa.Column("cloud", sa.Text, primary_key=True),
        sa.Column("tried_at", TIME, nullable=False),
        sa.Column("error", sa.Text),
    )
    op.create_table(
        "shortages",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text),
        sa.Column("shortage", JSONB, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
    )
    op.create_index("ix_shortages_expires_at", "shortages", ["expires_at"])
