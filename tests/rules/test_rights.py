"""What a role, a membership and a token's cap allow."""

from itertools import product

import pytest

from skybus_gateway.identity import audit
from skybus_gateway.identity.records import user_name
from skybus_gateway.identity.rights import Principal, authorise
from skybus_shared.contracts.base import Refusal

ROLES, ACTIONS = ("viewer", "user", "admin"), ("read", "write", "administer")


def member(role):
    return Principal.of("ann", "person", role, frozenset(["lab"]))


def allows(principal, action, workspace, owner=None):
    try:
        authorise(principal, action, workspace, owner=owner)
    except Refusal:
        return False
    return True


CASES = {
    "a viewer reads": (member("viewer"), "read", "lab", None, True),
    "a viewer cannot change their own": (member("viewer"), "write", "lab", "ann", False),
    "a user changes their own": (member("user"), "write", "lab", "ann", True),
    "but not a teammate's": (member("user"), "write", "lab", "bob", False),
    "nor reads elsewhere": (member("user"), "read", "default", None, False),
    "nor administers": (member("user"), "administer", None, None, False),
    "an admin changes anything": (member("admin"), "write", "other", "bob", True),
    "an admin's token for one workspace is a user's": (
        member("admin").capped(None, "other"),
        *("write", "other", "bob", False),
    ),
    "an admin's read-only token reads everywhere": (
        member("admin").capped("viewer", None),
        *("read", "other", None, True),
    ),
    "a token for a workspace that its user has left": (
        member("user").capped("user", "other"),
        *("read", "other", None, False),
    ),
}


@pytest.mark.parametrize(("who", "action", "where", "owner", "ok"), CASES.values(), ids=list(CASES))
def test_rights(who, action, where, owner, ok):
    assert allows(who, action, where, owner) is ok


def test_no_cap_makes_a_token_stronger_than_its_user():
    places = None, "lab", "other"
    for role, cap, only_in, *call in product(
        ROLES, (None, *ROLES), places, ACTIONS, places, (None, "bob")
    ):
        assert allows(member(role).capped(cap, only_in), *call) <= allows(member(role), *call)


def test_a_refusal_says_where_the_caller_may_work():
    with pytest.raises(Refusal, match="ann has no access to workspace 'default'") as caught:
        authorise(member("user"), "read", "default")
    assert "skybus workspace use lab" in caught.value.problem.hint


@pytest.mark.parametrize("name", ["", "-x", "a b", "a/b", "a\n", "\u212aim", "a" * 300])
def test_odd_names_are_refused(name):
    with pytest.raises(ValueError, match="a user's name"):
        user_name(name)


def test_an_address_is_one_user_however_it_is_written():
    assert user_name("Ann.O'Neil+ml@Example.com") == "ann.o'neil+ml@example.com"


def test_what_a_stranger_sends_is_stored_as_plain_short_text():
    assert audit.printable("/v1/\0\x1b[2J\ud800" + "a" * 999) == "/v1/??[2J?" + "a" * 290
