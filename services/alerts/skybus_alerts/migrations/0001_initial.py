"""The first tables."""

import sqlalchemy as sa
from alembic import op

from skybus_shared.runtime.migrating import runtime_tables
from skybus_shared.runtime.migrating.runtime_tables import TIME

revision = "0001"
down_revision = None


def upgrade() -> None:
    runtime_tables.create_v1()
    op.create_table("beginning", sa.Column("at", TIME, primary_key=True))
    op.execute("INSERT INTO beginning VALUES (now())")
    op.create_table(
        "held",
        sa.Column("number", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("noun", sa.Text, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("held_at", TIME, nullable=False, server_default=sa.func.now()),
    )
    op.create_table(
        "destinations",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("next_at", TIME, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Column("was_retry", sa.Boolean, nullable=False, server_default="false"),
        sa.Column("error", sa.Text),
        sa.Column("delivered_at", TIME),
    )
    op.create_table(
        "messages",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False, server_default="0"),
        sa.Column("error", sa.Text),
        sa.Column("aside_until", TIME),
        sa.Column("reached", sa.ARRAY(sa.Text), nullable=False, server_default="{}"),
        sa.Column("delivered_at", TIME),
        sa.Index("ix_messages_delivered_at", "delivered_at", "destination"),
    )
    op.create_table(
        "alerts",
        sa.Column("number", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("condition", sa.Text, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("raised_at", TIME, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("message_id", sa.Text, sa.ForeignKey("messages.id", ondelete="CASCADE")),
        sa.UniqueConstraint("id", "destination"),
        sa.Index("ix_alerts_message_id", "message_id", "destination", "number"),
    )
