"""The alerts service's tables."""

import sqlalchemy as sa

from skybus_shared.runtime.tables import TIME, owner_columns

metadata = sa.MetaData()

# One row. Events from before the service first ran raise nothing.
beginning = sa.Table("beginning", metadata, sa.Column("at", TIME, primary_key=True))

# Events that came while config.yaml had a mistake. The mended rules get to see them.
held = sa.Table(
    "held",
    metadata,
    sa.Column("number", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("noun", sa.Text, nullable=False),
    sa.Column("event", sa.Text, nullable=False),
    sa.Column("held_at", TIME, nullable=False, server_default=sa.func.now()),
)

destinations = sa.Table(
    "destinations",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("next_at", TIME, nullable=False),  # Nothing is sent to it sooner.
    sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
    sa.Column("was_retry", sa.Boolean, nullable=False, server_default="false"),  # Its last try.
    sa.Column("error", sa.Text),
    sa.Column("delivered_at", TIME),
)

messages = sa.Table(
    "messages",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("destination", sa.Text, nullable=False),
    sa.Column("created_at", TIME, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False, server_default="0"),
    sa.Column("error", sa.Text),
    sa.Column("aside_until", TIME),  # It was rejected, and others go first.
    sa.Column("reached", sa.ARRAY(sa.Text), nullable=False, server_default="{}"),
    sa.Column("delivered_at", TIME),
    sa.Index("ix_messages_delivered_at", "delivered_at", "destination"),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("number", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("destination", sa.Text, nullable=False),
    sa.Column("condition", sa.Text, nullable=False),
    sa.Column("summary", sa.Text, nullable=False),
    *owner_columns(),
    sa.Column("raised_at", TIME, nullable=False),
    sa.Column("event", sa.Text, nullable=False),
    sa.Column("message_id", sa.Text, sa.ForeignKey("messages.id", ondelete="CASCADE")),
    sa.UniqueConstraint("id", "destination"),
    sa.Index("ix_alerts_message_id", "message_id", "destination", "number"),
)
