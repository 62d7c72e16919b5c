"""The tests run on the pinned versions, and a user's pip takes the newest that are allowed."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "name",
    [
        "asyncssh",
        "fastapi",
        "faststream",
        "google-cloud-storage",
        "nats-py",
        "pathspec",
        "python-dotenv",
        "uvicorn",
    ],
)
def test_a_library_whose_insides_we_use_stays_at_the_tested_minor_version(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    written = project["dependencies"] + project["optional-dependencies"]["gcs"]
    [allowed] = (each.specifier for each in map(Requirement, written) if each.name == name)
    pinned = Version(
        re.search(rf"^{name}==(\S+)", (ROOT / "requirements.txt").read_text(), re.M)[1]
    )
    assert pinned in allowed
    assert f"{pinned.major}.{pinned.minor + 1}" not in allowed
