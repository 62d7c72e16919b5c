"""Signing in to Nebius, from files as its CLI, SkyPilot and people save them."""

import asyncio
import time

import pytest
import yaml

from skybus_provisioner.providers.nebius.credentials import Finder, Key
from skybus_provisioner.providers.nebius.settings import NebiusSettings
from skybus_provisioner.providers.protocol import ProviderContext
from skybus_provisioner.providers.vm.provider import NotSignedIn
from tests.infra.clouds.calling import INSTALLATION
from tests.infra.clouds.gpu.nebius.key_files import SECRET, key_file, save
from tests.infra.clouds.gpu.nebius.tenant import ACCOUNT, KEY_ID, TENANT, pem

KEY = Key(ACCOUNT, KEY_ID, SECRET)
ROBOT = {"auth-type": "service account", "service-account-id": ACCOUNT, "public-key-id": KEY_ID}
PERSON = {"auth-type": "federation", "federation-endpoint": "auth.nebius.com"}


def profiles(default=None, **entries):
    return {"config.yaml": yaml.safe_dump({"default": default, "profiles": entries})}


def browser(seconds_left):
    entry = {"token": "browsers", "expires_at": int(time.time()) + seconds_left}
    cache = yaml.safe_dump({"tokens": {"federation/auth.nebius.com//me": entry}})
    return profiles(me=PERSON) | {"credentials.yaml": cache}


def find(home, files, environ=(), **settings):
    save(home, files)
    variables = {"HOME": str(home), **dict(environ)}
    finder = Finder(ProviderContext(NebiusSettings(**settings), variables, home, home))
    assert finder.has_any()
    return finder.find()


BY_TOKEN = {"a": {"token-file": "a.txt"}, "b": {"token-file": "~/.nebius/b.txt"}}
TWO = profiles("a", **BY_TOKEN) | {"a.txt": "first\n", "b.txt": "second\n"}
SKYPILOTS = {"credentials.json": key_file(), "NEBIUS_IAM_TOKEN.txt": '"saved"\n'}
IN_FILE = {"auth-type": "service account", "service-account-credentials-file-path": "sa.json"}
FOUND = {
    "the default profile": (TWO, {}, {}, "first"),
    "NEBIUS_PROFILE": (TWO, {"NEBIUS_PROFILE": "b"}, {}, "second"),
    "the variable": (TWO, {"NEBIUS_IAM_TOKEN": "mine\n"}, {}, "mine"),
    "a workspace's profile": (TWO, {"NEBIUS_IAM_TOKEN": "mine"}, {"profile": "b"}, "second"),
    "a workspace's key": (
        *(TWO | {"sa.json": key_file()}, {"NEBIUS_IAM_TOKEN": "mine"}),
        *({"credentials_file_path": ".nebius/sa.json"}, KEY),
    ),
    "a key in a profile": (profiles(a=ROBOT | {"private-key": SECRET}), {}, {}, KEY),
    "a profile's PEM file": (
        *(profiles(a=ROBOT | {"private-key-file-path": "k.pem"}) | {"k.pem": SECRET}, {}, {}, KEY),
    ),
    "a profile's JSON file": (profiles(a=IN_FILE) | {"sa.json": key_file()}, {}, {}, KEY),
    "a key beats what runs out": (browser(9999) | SKYPILOTS, {}, {}, KEY),
    "unless that is named": (browser(9999) | SKYPILOTS, {"NEBIUS_PROFILE": "me"}, {}, "browsers"),
    "a browser's token": (browser(9999) | {"NEBIUS_IAM_TOKEN.txt": "saved"}, {}, {}, "browsers"),
    "SkyPilot's token": (browser(-1) | {"NEBIUS_IAM_TOKEN.txt": '"saved"\n'}, {}, {}, "saved"),
}


@pytest.mark.parametrize(
    ("files", "environ", "settings", "secret"), FOUND.values(), ids=list(FOUND)
)
def test_which_credentials_are_used(tmp_path, files, environ, settings, secret):
    found = find(tmp_path, files, environ, **settings)
    assert found.secret == secret
    assert getattr(secret, "pem", secret) not in repr(found).replace(str(tmp_path), "")


def test_skypilots_tenant_and_domain_go_with_its_key(tmp_path):
    beside = {"NEBIUS_TENANT_ID.txt": f'"{TENANT}"\n', "NEBIUS_DOMAIN.txt": "api.example:443\n"}
    found = find(tmp_path, SKYPILOTS | beside)
    assert (found.tenant, found.domain) == (TENANT, "api.example:443")


REFUSED = {
    "broken YAML": ({"config.yaml": f"profiles: [{SECRET}"}, "config.yaml is not a YAML map"),
    "no default": (profiles(**BY_TOKEN), "several profiles and no default"),
    "an unknown default": (profiles("c", **BY_TOKEN), "has no profile 'c'"),
    "a lost file": (profiles(a=IN_FILE), "no file .*sa.json"),
    "half a key": (profiles(a=ROBOT), "has no `private-key-file-path`"),
    "a list": (profiles(a=ROBOT | {"private-key": [SECRET]}), "`private-key` in .* is not text"),
    "cut off": ({"credentials.json": key_file()[:70]}, "credentials.json is not JSON"),
    "another's JSON": ({"credentials.json": f'["{SECRET}"]'}, "lacks `subject-credentials`"),
    "two lines": ({"NEBIUS_IAM_TOKEN.txt": f"{SECRET}\nmore"}, "NEBIUS_IAM_TOKEN.txt is not one"),
    "run out": (browser(-1), "has run out: run `nebius iam get-access-token`"),
    "a URL": (SKYPILOTS | {"NEBIUS_DOMAIN.txt": "https://a/b"}, "is not like api.nebius.cloud"),
    "as another": (
        profiles(a=IN_FILE | {"impersonate-service-account-id": "other"}),
        "`impersonate-service-account-id` in profile a .* is not supported",
    ),
}


@pytest.mark.parametrize(("files", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_a_broken_file_is_named_and_not_quoted(tmp_path, files, cause):
    with pytest.raises(NotSignedIn, match=cause) as error:
        find(tmp_path, files)
    assert SECRET not in str(error.value)


async def test_a_key_is_exchanged_once_and_again_when_its_token_is_refused(cloud, driver, tmp_path):
    save(tmp_path, {"credentials.json": key_file(pem())})
    driver.rebuild({})
    await asyncio.gather(driver.provider.list_owned(INSTALLATION), driver.provider.audit([None]))
    assert len(driver.calls("TokenExchange.Exchange")) == 1
    cloud.tokens = {cloud.secret}
    assert await driver.provider.list_owned(INSTALLATION) == []
    assert len(driver.calls("TokenExchange.Exchange")) == 2


async def test_a_key_that_is_no_good_is_named(cloud, driver, tmp_path):
    for private, cause in (SECRET, "is not RSA in PEM"), (pem("another"), "refused the key in"):
        save(tmp_path, {"credentials.json": key_file(private)})
        driver.rebuild({})
        status = await driver.provider.audit([None])
        assert (status.enabled, status.lacks) == (False, "credentials")
        assert cause in status.detail
        assert "credentials.json" in status.detail


async def test_a_new_token_in_its_file_is_taken_up_with_no_failure(cloud, driver, tmp_path):
    cloud.tokens.add("old")
    save(tmp_path, {"NEBIUS_IAM_TOKEN.txt": "old"})
    driver.rebuild({})
    [request] = await driver.launch()
    cloud.tokens.remove("old")
    with pytest.raises(NotSignedIn, match=r"refused the token in .*NEBIUS_IAM_TOKEN\.txt"):
        await driver.provider.find(request)
    save(tmp_path, {"NEBIUS_IAM_TOKEN.txt": cloud.secret})
    assert await driver.provider.find(request)
