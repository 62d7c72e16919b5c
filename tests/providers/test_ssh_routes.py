"""The way to a host, as read from an OpenSSH config. Nothing is dialled."""

import asyncssh
import pytest
from packaging.version import Version

from skybus_provisioner.providers.remote.shell import Unreachable
from skybus_provisioner.providers.remote.ssh_routes import route_to
from skybus_provisioner.providers.remote.ssh_target import Target

CONFIG = """
Host piped
    HostName 127.0.0.1
    Port 2222
    ProxyCommand relay "%r at" %h:%p | cat 2>/dev/null
Host behind
    ProxyJump ann@piped:2200
    HostKeyAlias other
    ConnectTimeout 1m5s
    ProxyCommand none
Match final originalhost behind
    User bert
"""


@pytest.fixture
def route(tmp_path):
    (config := tmp_path / "config").write_text(CONFIG)
    return lambda host, **more: route_to(Target(host=host, config=str(config), **more))


def test_a_proxy_command_stays_one_text_for_a_shell(route):
    command = route("piped", user="ann").config.get("ProxyCommand")
    assert command == 'relay "ann at" 127.0.0.1:2222 | cat 2>/dev/null'


def test_what_the_target_leaves_out_comes_from_the_config(route):
    found = route("behind")
    assert (found.user, found.connect_seconds) == ("bert", 65)
    assert (found.config.get("HostKeyAlias"), found.config.get("ProxyCommand")) == ("other", None)
    assert (found.jump.user, found.jump.host, found.jump.port) == ("ann", "piped", 2200)


@pytest.mark.skipif(Version(asyncssh.__version__) < Version("2.26"), reason="It came with 2.26.")
def test_a_user_name_that_a_shell_would_act_on_is_put_in_no_command(route):
    with pytest.raises(Unreachable, match="Unsafe %r substitution"):
        route("piped", user="ann;id")
