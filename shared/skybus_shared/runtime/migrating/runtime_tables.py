"""Steps that create the runtime's tables in a service's schema. Released steps never change."""

import sqlalchemy as sa
from alembic import op

TIME = sa.DateTime(timezone=True)


def create_v1() -> None:
    op.create_table(
        "inbox",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("received_at", TIME, nullable=False, server_default=sa.func.now(), index=True),
    )
    op.create_table(
        "outbox",
        sa.Column("sequence", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("traceparent", sa.Text),
        sa.Column("created_at", TIME, nullable=False, server_default=sa.func.now()),
    )
    op.create_table(
        "leases",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("due_at", TIME),
        sa.Column("wakes", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("traceparent", sa.Text),
        sa.Column("holder", sa.Text),
        sa.Column("token", sa.Text),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Index("ix_leases_due", "kind", "due_at", postgresql_where=sa.text("holder IS NULL")),
    )
    op.create_table(
        "holders",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("expires_at", TIME, nullable=False),
    )


def create_notes_v1() -> None:
    op.create_table(
        "notes",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Index("ix_notes_subject", "subject", "id"),
    )
