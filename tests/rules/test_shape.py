"""All services have one inner shape, which docs/architecture.md describes."""

import ast
import re
from functools import cache

import pytest

from skybus_standalone.packages import PACKAGES, migrations_in

PARTS = {"app.py", "handlers.py", "store.py", "tables.py", "migrations/0001_initial.py"}
# What a service has if its app.py makes this call. The gateway has packages for those.
NEEDS = {"service.answer": "queries.py", "service.reconcile(": "reconciler.py"}
OTHER_NAMES = {
    "keeper.py": "reconciler.py",
    "measures.py": "metrics.py",
    "models.py": "records.py",
    **dict.fromkeys(("utils.py", "common.py", "helpers.py", "misc.py"), "a name for its one job"),
}
EFFECTS = re.compile(
    r"(asyncio|nats|socket|sqlalchemy|subprocess)\b"
    r"|skybus_shared\.runtime\.(bus|leases|service|transaction)\b"
    r"|skybus_\w+(\.\w+)*\.(store|tables)\b"
)
CLOCKS = {"now", "monotonic", "time.time", "time.monotonic", "datetime.now"}

each_service = pytest.mark.parametrize("package", PACKAGES.values())


@cache
def sources(package):
    root = migrations_in(package).parent
    return {str(path.relative_to(root)): path.read_text("utf-8") for path in root.rglob("*.py")}


def effects_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from filter(EFFECTS.match, (prefix + each.name for each in node.names))
        elif isinstance(node, ast.AsyncFunctionDef):
            yield f"async def {node.name}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in CLOCKS:
            yield ast.unparse(node)


@each_service
def test_it_has_the_usual_parts(package):
    files = sources(package)
    needed = {name for call, name in NEEDS.items() if call in files["app.py"]}
    assert PARTS | (set() if package == "skybus_gateway" else needed) <= files.keys()
    assert "def build_app(settings: Settings) -> Service:" in files["app.py"]


@each_service
def test_like_things_have_like_names_and_say_what_they_are(package):
    for path, source in sources(package).items():
        name = path.rpartition("/")[2]
        assert name not in OTHER_NAMES, f"{path}: use {OTHER_NAMES[name]}"
        assert source.startswith('"""'), f"{path} does not begin by saying what it is for"
        assert name == "tables.py" or "sa.Table(" not in source, f"{path} has a table"


@each_service
def test_what_says_that_it_is_pure_has_no_effects_and_no_clock(package):
    pure = {path: text for path, text in sources(package).items() if "Pure" in text.split("\n")[0]}
    assert pure, "it has no pure rules"
    assert {path: found for path, text in pure.items() if (found := [*effects_in(text)])} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import sqlalchemy as sa",
        "from skybus_jobs.managed import store",
        "from skybus_jobs.tables import jobs",
        "from skybus_shared.runtime.transaction import Transaction",
        "async def decide(): ...",
        "late = deadline < now()",
    ],
)
def test_an_effect_is_noticed(source):
    assert list(effects_in(source))
