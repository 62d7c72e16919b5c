"""What the gateway keeps out of a stored task."""

import pytest

from skybus_gateway.translation.credentials import GIT_PASSWORD, protect
from skybus_shared import spec
from skybus_shared.contracts.base import Refusal

HIDDEN = f"${{{GIT_PASSWORD}}}"
URLS = {
    "a password": ("https://me:p@ss@host/r.git", f"https://me:{HIDDEN}@host/r.git", "p@ss"),
    "a token for a name": (f"https://{'t' * 40}@host/r", f"https://{HIDDEN}@host/r", "t" * 40),
    "only a name": ("ssh://git@host:22/r.git", None, None),
    "a port, and @ in the path": ("https://host:8443/a@b", None, None),
    "IPv6, and @ in the path": ("https://[::1]:8443/a@b", None, None),
    "scp's form": ("git@host:team/r.git", None, None),
    "a secret already": ("https://me:${KEY}@host/r.git", None, None),
}


@pytest.mark.parametrize(("url", "stored", "secret"), URLS.values(), ids=list(URLS))
def test_a_password_in_a_git_url_becomes_a_secret(url, stored, secret):
    loaded = protect(spec.load(f"workdir: {{url: '{url}'}}\nsecrets: {{KEY: long-enough}}"))
    [task] = loaded.workload.tasks
    assert task.workdir.url == (stored or url)
    lifted = loaded.secrets.get(GIT_PASSWORD)
    assert (lifted and lifted.get_secret_value()) == secret
    assert set(task.secrets) == set(loaded.secrets)


@pytest.mark.parametrize("password", ["wJalr/K7MD", "/K7MD", "7a/b/K7MD"])
def test_a_password_with_a_slash_is_refused_and_not_repeated(password):
    with pytest.raises(Refusal) as caught:
        protect(spec.load(f"workdir: {{url: 'https://me:{password}@host/r.git'}}"))
    assert "%2F" in caught.value.problem.hint
    assert "K7MD" not in caught.value.problem.model_dump_json()


def test_a_secret_too_short_to_mask_is_warned_about():
    [warning] = protect(spec.load("secrets: {PIN: 123, KEY: 1234}")).warnings
    assert warning.startswith("secrets.PIN is under 4 bytes")
