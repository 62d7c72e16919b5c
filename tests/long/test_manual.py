"""The manual's examples run, from its own text. CONTRIBUTING.md says how to write one."""

import os
from unittest import mock

import pytest

from skybus import Client, _standalone
from skybus_shared.home import Home
from tests.manual import reader, scripts
from tests.manual.pages import PAGES, page, parse
from tests.ports import held_port


def runnable(name):
    blocks = [block for block in page(name).blocks if scripts.runs(block)]
    return blocks if any(block.language != "yaml" for block in blocks) else []


@pytest.fixture(scope="module")
def home(server_folder):
    """One user's server. Whatever an example sends beyond loopback meets a closed port."""
    user = server_folder("reader")
    with held_port() as closed:
        proxies = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{closed}")
        environ = reader.environment(user) | proxies | {"no_proxy": "127.0.0.1"}
        with mock.patch.dict(os.environ, environ, clear=True):
            try:
                yield Home(user / ".skybus")
            finally:
                _standalone.stop(Home(user / ".skybus"))


@pytest.fixture
def follow(home, tmp_path, port):
    with Client() as client:
        gateway = client.info().endpoint.removeprefix("http://")
    # The ports that the pages name may be in use, by the developer's own server for one.
    ports = [("127.0.0.1:46590", gateway), ("8800", str(port))]
    yield lambda blocks: reader.follow(blocks, tmp_path, ports)
    home.config_file.write_text("jobs_per_node: 64\n")  # An empty file is taken for a slip.
    reader.take_down_everything()
    if home.shared_file.exists():
        _standalone.stop(home)
        _standalone.set_shared(home, False)


@pytest.mark.parametrize("name", [name for name in PAGES if runnable(name)])
def test_a_page_does_what_it_says(follow, name):
    assert follow(runnable(name))


@pytest.mark.parametrize(
    ("example", "complaint"),
    [
        ("```sh\nskybus logs absent | cat\necho fine\n```", "absent"),
        ("```console\n$ echo yes\nno\n```", "shows 'no'"),
        ("```console\n$ echo Error: none\nError: none\n```", "page:1"),
    ],
    ids=["a command fails", "its output differs", "it should have failed"],
)
def test_a_page_that_does_not_is_noticed(follow, example, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(parse(example).blocks)
