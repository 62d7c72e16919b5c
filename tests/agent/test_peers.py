"""The names of a job group. The node has a hosts file of the test's own."""

import subprocess
import sys

import pytest

from tests.waiting import eventually

HOSTS = "127.0.0.1 localhost\n"
GROUP = {"SKYBUS_JOBGROUP_NAME": "g"}
LOOK_UP = f"""exec {sys.executable} -I -S -u -c '
import socket, time
def address(): return socket.getaddrinfo("a-0.g", 1)[0][4][0]
print(address())
while address() == "127.0.0.22": time.sleep(0.01)
print(address())'"""

pytestmark = pytest.mark.skipif(
    subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode != 0,
    reason="this machine allows no private mounts",
)


def own_hosts(node, tmp_path, then=""):
    hosts, switch = tmp_path / "hosts", tmp_path / "nsswitch.conf"
    hosts.write_text(HOSTS)
    switch.write_text("passwd: files\nhosts: files\n")  # So that no lookup leaves the machine.
    mounts = "".join(f"mount --bind {file} /etc/{file.name} && " for file in (hosts, switch))
    node.wrapper = ["unshare", "-rm", "sh", "-c", f'{mounts}{then}exec "$@"', "sh"]
    return hosts


@pytest.mark.parametrize("shared_host", [False, True])
async def test_names_resolve_and_follow_a_peer_that_moves(node, tmp_path, shared_host):
    hosts, node.shared_host = own_hosts(node, tmp_path), shared_host
    name = await node.start('cat "$SKYBUS_PEERS_FILE";' + LOOK_UP, env=GROUP, allowed_steps=0)
    await node.reported(name, "waiting")
    await node.change(name, peers={"a-0.g": "127.0.0.22"}, allowed_steps=1)
    await node.printed(name, "a-0.g\n127.0.0.22\n")
    assert ("a-0.g" in hosts.read_text()) is not shared_host
    await node.kill_agent()
    node.attempts[name]["peers"] = {"a-0.g": "127.0.0.3"}
    await node.connect()
    assert (await node.result(name)).text == "127.0.0.22 a-0.g\n127.0.0.22\n127.0.0.3\n"
    node.attempts.clear()
    await node.push()
    await eventually(lambda: not list(node.state.glob("attempts/*")))
    assert hosts.read_text() == HOSTS


async def test_the_log_says_when_names_cannot_resolve(node, tmp_path):
    no_mounts = "echo 0 >/proc/sys/user/max_mnt_namespaces && "  # Only inside its own namespace.
    hosts, node.shared_host = own_hosts(node, tmp_path, no_mounts), True
    name = node.add('cat "$SKYBUS_PEERS_FILE"', env=GROUP)
    await node.change(name, peers={"a-0.g": "127.0.0.2"})
    note, listed = (await node.result(name)).text.splitlines()
    assert note.startswith("skybus: the group's names will not resolve: this node allows no")
    assert (listed, hosts.read_text()) == ("127.0.0.2 a-0.g", HOSTS)
