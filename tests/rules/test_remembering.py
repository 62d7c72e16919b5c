"""How a replica's files and the database's lines are brought together."""

import pytest

from skybus_provisioner.remembering import merge


def lines(text):
    """`.` stands for the file being there."""
    return {("ssh/known_hosts", letter.strip(".")) for letter in text}


CASES = {
    # As last compared; in the replica's file; in the database; what both then have.
    "a new replica": ("", "", ".ab", ".ab"),
    "a key accepted here": (".a", ".ab", ".a", ".ab"),
    "a key accepted by another": (".a", ".a", ".ab", ".ab"),
    "both at once": (".a", ".ab", ".ac", ".abc"),
    "removed by the operator here": (".ab", ".a", ".ab", ".a"),
    "removed elsewhere": (".ab", ".ab", ".a", ".a"),
    "the last one removed": (".a", ".", ".a", "."),
    "the file is lost": (".ab", "", ".ab", ".ab"),
    "a new database under an old home": (".ab", ".ab", "", ".ab"),
}


@pytest.mark.parametrize(("last", "ours", "stored", "merged"), CASES.values(), ids=list(CASES))
def test_merge(last, ours, stored, merged):
    assert merge(lines(last), lines(ours), lines(stored)) == lines(merged)
