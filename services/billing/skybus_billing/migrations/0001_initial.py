"""The first tables."""

from skybus_shared.runtime.migrating import runtime_tables

revision = "0001"
down_revision = None


def upgrade() -> None:
    runtime_tables.create_v1()
