"""A replica of the last release meets the tables of the next."""

import shutil

import pytest
import sqlalchemy as sa

from skybus_shared.runtime import schemas
from skybus_shared.runtime.pool import Pool
from skybus_shared.runtime.settings import SettingError
from tests.releases import add_migration
from tests.runtime.conftest import MIGRATIONS


async def test_old_code_goes_on_past_additions_and_stops_at_a_break(backends, tmp_path, caplog):
    pool = Pool(backends.admin_database_url, "upgraded")
    releases = [MIGRATIONS]

    async def upgrade(sql, *, additive):
        releases.append(shutil.copytree(releases[-1], tmp_path / str(len(releases))))
        add_migration(releases[-1], sql, additive=additive)
        await schemas.migrate(pool, "upgraded", releases[-1])

    try:
        await upgrade("CREATE TABLE novel (a text)", additive=True)
        await schemas.migrate(pool, "upgraded", MIGRATIONS)
        assert "from a newer Skybus" in caplog.text

        await upgrade("ALTER TABLE novel RENAME a TO b", additive=False)
        await upgrade("ALTER TABLE novel ADD c text", additive=True)
        await schemas.migrate(pool, "upgraded", releases[2])
        for older in releases[:2]:
            with pytest.raises(SettingError, match=r"from a newer Skybus.* Upgrade it"):
                await schemas.migrate(pool, "upgraded", older)
        async with pool.connection() as db:
            assert list((await db.execute(sa.text("TABLE novel"))).keys()) == ["b", "c"]
    finally:
        await pool.close()
