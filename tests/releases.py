"""Other releases of Skybus, made from this one's source, so that no old build has to be stored."""

import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from skybus_shared.runtime.schemas import revisions
from skybus_standalone.services import ROLES

PACKAGES = "skybus", "skybus_shared", "skybus_agent", "skybus_standalone", *ROLES.values()
MIGRATION = """from alembic import op
revision, down_revision, additive = {revision!r}, {last!r}, {additive}
def upgrade():
    op.execute({sql!r})
"""


class Release:
    """A process with `environ` runs this release."""

    def __init__(self, folder, version):
        self.folder, self.version = folder / version, version
        for package in PACKAGES:
            shutil.copytree(Path(find_spec(package).origin).parent, self.folder / package)
        self.environ = {"PYTHONPATH": str(self.folder)}
        self.command = [sys.executable, "-P", "-m", "skybus"]
        self.set("skybus_shared/versions.py", RELEASE=version)

    def set(self, file, **constants):
        for name, value in constants.items():
            self.edit(file, rf"(?m)^{name} = .*", f"{name} = {value!r}")

    def edit(self, file, pattern, replacement):
        text, count = re.subn(pattern, replacement, (self.folder / file).read_text())
        assert count, f"{file} has no {pattern}"
        (self.folder / file).write_text(text)

    def add_migration(self, service, sql, *, additive):
        return add_migration(self.folder / ROLES[service] / "migrations", sql, additive=additive)


def add_migration(folder, sql, *, additive):
    last = revisions(folder)[-1]
    revision = f"{int(last) + 1:04}"
    text = MIGRATION.format(revision=revision, last=last, additive=additive, sql=sql)
    (folder / f"{revision}_test.py").write_text(text)
    return revision
