"""The optimizer's tables."""

import sqlalchemy as sa

from skybus_shared.contracts.placement import Shortage
from skybus_shared.runtime.tables import TIME, Json

metadata = sa.MetaData()

# Each is kept as the files that it came in, so a better reading of them needs no migration.
price_lists = sa.Table(
    "price_lists",
    metadata,
    sa.Column("cloud", sa.Text, primary_key=True),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("dated", TIME, nullable=False),
    sa.Column("rows", sa.Integer, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("machines", sa.LargeBinary, nullable=False),
    sa.Column("zones", sa.LargeBinary),
)

downloads = sa.Table(
    "downloads",
    metadata,
    sa.Column("cloud", sa.Text, primary_key=True),
    sa.Column("tried_at", TIME, nullable=False),
    sa.Column("error", sa.Text),
)

shortages = sa.Table(
    "shortages",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("workspace", sa.Text),  # Of a quota, which says nothing of another's account.
    sa.Column("shortage", Json(Shortage), nullable=False),
    sa.Column("expires_at", TIME, nullable=False, index=True),
)
