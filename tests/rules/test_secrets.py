"""How tasks name stored secrets, how values are read, and where keys come from."""

import codecs

import pytest
from cryptography.exceptions import InvalidTag
from pydantic import SecretStr

from skybus import InvalidRequestError
from skybus._cli.secrets import text_of
from skybus._secrets import split
from skybus_gateway.vault.keys import Key, Keys
from skybus_gateway.vault.references import resolve
from skybus_shared import masking, spec
from skybus_shared.contracts.base import Refusal
from skybus_shared.home import Home
from skybus_shared.runtime.settings import Settings

STORED = {
    ("personal", "A"): SecretStr("mine"),
    ("workspace", "A"): SecretStr("ours"),
    ("global", "A"): SecretStr("all"),
    ("workspace", "B"): SecretStr("our b"),
    ("global", "B"): SecretStr("any b"),
    ("global", "ca.pem"): SecretStr("pem"),
    ("personal", "LOST"): None,
    ("global", "LOST"): SecretStr("not in its place"),
}
RESOLVED = {
    "the nearest scope wins": ("secrets: {A: null, B: null}", {"A": "mine", "B": "our b"}),
    "a scope is named": (
        "secrets: [secrets:global.A, secrets:workspace.B]",
        {"A": "all", "B": "our b"},
    ),
    "managed": ("managed_secrets: [workspace.A]", {"A": "ours"}),
    "a file": ("managed_secrets: [ca.pem: {mount_path: ~/c}]", {"ca.pem:~/c": "pem"}),
    "a given value stands in": ("managed_secrets: [A]\nsecrets: {A: given}", {"A": "given"}),
    "also for a file": (
        "managed_secrets: [X: {mount_path: /x}]\nsecrets: {X: given}",
        {"X": "given", "X:/x": "given"},
    ),
}
REFUSED = {
    "all that are missing": ("secrets: [secrets:X, secrets:personal.B]", "as X, personal.B."),
    "a lost one hides no other": ("secrets: {LOST: null}", "personal.LOST was lost"),
    "no variable's name": ("managed_secrets: [ca.pem]", "cannot be a variable"),
    "a folder": ("managed_secrets: [A: {mount_path: ~/a/}]", "not the path of a file"),
    "the home": ("managed_secrets: [A: {mount_path: '~'}]", "not the path of a file"),
    "two tasks disagree": (
        "secrets: {A: null}\n---\nsecrets: [secrets:global.A]",
        "another value in another task",
    ),
}


@pytest.mark.parametrize(("text", "values"), RESOLVED.values(), ids=list(RESOLVED))
def test_a_reference_becomes_a_secret_of_the_task(text, values):
    loaded = resolve(spec.load(text), STORED)
    [task] = loaded.workload.tasks
    assert {name: loaded.secrets[name].get_secret_value() for name in task.secrets} == values
    assert not task.managed_secrets


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_a_reference_is_refused(text, cause):
    with pytest.raises(Refusal, match=cause):
        resolve(spec.load(text), STORED)


def test_each_task_gets_only_what_it_names():
    loaded = resolve(spec.load("secrets: {A: null}\n---\nsecrets: {B: null}"), STORED)
    assert [task.secrets for task in loaded.workload.tasks] == [["A"], ["B"]]


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        (b"token\n", "token"),
        (b" to ken \r\n\r\n", " to ken "),
        (codecs.BOM_UTF8 + "tök".encode(), "tök"),
        ("tök\r\n".encode("utf-16"), "tök"),
        (b"-- key --\nabc\n", "-- key --\nabc\n"),
    ],
)
def test_a_value_is_read_as_people_save_it(saved, value):
    assert text_of(saved) == value


@pytest.mark.parametrize(("saved", "cause"), [(b"\x80", "not text"), (b"a" * 2**18, "64 KiB")])
def test_a_value_is_refused(saved, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        text_of(saved)


def test_a_name_may_hold_its_scope_and_never_a_value():
    assert split("global.a.b", None) == split("a.b", "global") == ("global", "a.b")
    for name, scope in ("global.A", "personal"), ("A=hunter2", None), ("workspace.", None):
        with pytest.raises(InvalidRequestError) as refusal:
            split(name, scope)
        assert "hunter2" not in str(refusal.value)


def test_a_ciphertext_is_bound_to_its_key_and_its_row():
    stored = Key.of("one").encrypt(b"plain", "row")
    assert Key.of(" one\n").decrypt(stored, "row") == b"plain"
    for key, row in ("two", "row"), ("one", "another"):
        with pytest.raises(InvalidTag):
            Key.of(key).decrypt(stored, row)


def test_old_keys_are_held_and_kept_out_of_bundles(tmp_path):
    home = Home(tmp_path)
    environ = {"SKYBUS_SECRET_KEY": "the-newest", "SKYBUS_OLD_SECRET_KEYS": "the-first, the-second"}
    held = Keys(Settings(home, "", environ)).held()
    assert held.keys() >= {Key.of(f"the-{which}").id for which in ("newest", "first", "second")}

    home.secret_key_file.write_text("from-the-home")
    keys = Keys(Settings(home, "", {}))
    keys.renew()
    keys.renew()
    assert len(keys.held()) == 3
    assert Key.of("from-the-home").id in keys.held().keys() - {keys.newest().id}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    scrub = masking.Scrubber.for_installation(home, environ)
    assert scrub("the-second from-the-home") == f"{masking.MASK} {masking.MASK}"
