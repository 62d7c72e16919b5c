import tomllib
from pathlib import Path

import pytest
from packaging.version import Version as Pep440

from skybus_shared import versions
from skybus_shared.versions import Version, mismatch, rank

RELEASES = (
    *("0.1.dev3", "0.1a1", "0.1.0b2.dev1", "0.1.0b2", "0.1.0rc1", "0.1.0rc10", "0.1", "0.1.0"),
    *("0.1.0.post0", "0.1.1", "0.9.0", "0.10.0", "1.0.0.post1.dev1", "1.0.0.post1", "10.0"),
)


def test_the_release_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["project"]["version"] == versions.RELEASE


def test_releases_sort_as_pip_sorts_them():
    for one in RELEASES:
        for other in RELEASES:
            assert (rank(one) < rank(other)) == (Pep440(one) < Pep440(other)), (one, other)


PAIRS = {
    "the same": (("1.0", 3, 2), ("1.0", 3, 2), None),
    "a client one behind": (("0.9", 2, 1), ("1.0", 3, 2), None),
    "a server one behind": (("1.0", 3, 2), ("0.9", 2, 1), None),
    "a client two behind": (("0.8", 1, 1), ("1.0", 3, 2), "Upgrade the client to 1.0"),
    "a server two behind": (("1.0", 3, 2), ("0.8", 1, 1), "Upgrade the server"),
}


@pytest.mark.parametrize(("client", "server", "advice"), PAIRS.values(), ids=list(PAIRS))
def test_only_a_real_mismatch_fails(client, server, advice):
    wrong = mismatch(Version(*client), Version(*server))
    assert wrong[1].startswith(advice) if advice else wrong is None


def test_a_statement_may_grow_and_nonsense_is_none():
    assert Version.parse(str(Version())) == Version()
    assert Version.parse("2.1rc1; api=7; oldest=5; more=1") == ("2.1rc1", 7, 5)
    for text in None, "", "1.0", "<b>; api=1; oldest=1", f"1; api={'9' * 5000}; oldest=1":
        assert Version.parse(text) is None
