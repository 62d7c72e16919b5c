"""The command that makes a rented container a node, on real hosts."""

import asyncio
import json
import shlex
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skybus_provisioner.providers.protocol import NodeRequest, ProviderContext, Rejected
from skybus_provisioner.providers.remote import shell
from skybus_provisioner.providers.remote.ssh_lines import SshLines
from skybus_provisioner.providers.remote.ssh_target import Pinned, Target
from skybus_provisioner.providers.vm import container
from skybus_provisioner.providers.vm.calling import poll
from skybus_provisioner.providers.vm.container import OWN_ID, Call
from skybus_provisioner.providers.vm.keys import Keys
from skybus_shared.contracts.placement import Machine
from skybus_shared.spec import Resources
from tests.infra.clouds.vms import Container
from tests.threads import served
from tests.waiting import eventually

PUBLIC_PORT = 41022
CLOUDS = {"OWN_KEY": "narrow-key", "OWN_ID": "c7"}
AWKWARD = "a 'b' \"c\" $HOME `d` \\n\ne"


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.heard.append((self.command, self.path, self.headers["Authorization"], body))
        reply = json.dumps({"success": "/unwilling/" not in self.path, "env": "a-secret"})
        self.send_response(403 if "/closed/" in self.path else 200)
        self.end_headers()
        self.wfile.write(reply.encode())

    do_DELETE = do_POST  # noqa: N815

    def log_message(self, *words):
        pass


class Rental:
    def __init__(self, vms, folder, api):
        self.context = ProviderContext(None, {}, folder / "cloud")
        self.keys, self.heard = Keys(self.context), api.heard
        self.url = f"http://{vms.gateway}:{api.server_port}"
        self.vm = vms.create("rented")
        self.vm.publish({container.SSH_PORT: PUBLIC_PORT})

    def change_image(self, line):
        self.vm.power_on(Container(["sleep", "infinity"]))
        self.vm.run(line)
        self.vm.power_off()

    def start(self, variables=(), *, is_key_apart=False, halt=None, seconds=600, once=False):
        host = self.keys.of_host("rented")
        apart = container.host_key_variables(host) if is_key_apart else {}
        command = container.command(
            self.keys.client,
            None if apart else host,
            halt=halt,
            unclaimed_seconds=seconds,
            once=once,
        )
        self.vm.power_on(Container(command, CLOUDS | apart | dict(variables)))

    async def run(self, line):
        host = self.keys.of_host("rented")
        pinned = Pinned(client_key=self.keys.client.private, host_key=host.public)
        target = Target(host=self.vm.public_address, user="root", port=PUBLIC_PORT, pinned=pinned)
        lines = SshLines(self.context)

        async def attempt():
            try:
                script = container.before_link(["OWN_KEY"]) + line
                return await shell.run(lines.shell(target), script)
            except shell.Unreachable:
                return None

        try:
            output = await poll(attempt, 60)
        finally:
            lines.close()
        assert output is not None, self.vm.console
        return output

    def calling(self, *calls):
        return container.api_command(*calls, key_variable="OWN_KEY", id_variable="OWN_ID")


@pytest.fixture
def rental(real_vms, tmp_path):
    with ThreadingHTTPServer((real_vms.gateway, 0), Api) as api, served(api):
        api.heard = []
        rental = Rental(real_vms, tmp_path, api)
        yield rental
        rental.vm.destroy()


@pytest.mark.parametrize("sh", ["dash", "bash", "busybox"])
async def test_jobs_get_the_images_variables_and_no_key(rental, sh):
    rental.change_image(f"ln -sf {sh} /bin/sh; sed -i 's/^root:[^:]*/root:!/' /etc/shadow")
    image = {"PATH": "/opt/tools:/usr/bin", "AWKWARD": AWKWARD, "seconds": "1", "HOME": "/data"}
    rental.start(image | {"odd.name": "1"}, is_key_apart=sh == "bash")
    seen = dict(each.split("=", 1) for each in (await rental.run("env -0")).split("\0")[:-1])
    assert seen.items() >= (image | {"HOME": "/root", "OWN_ID": "c7"}).items()
    assert not seen.keys() & {"OWN_KEY", container.HOST_KEY_VARIABLE}
    assert "b3BlbnNzaC1rZXk" not in await rental.run("ps axww")  # How every private key begins.
    with pytest.raises(TimeoutError):  # It is reached only where it was published.
        socket.create_connection((rental.vm.public_address, container.SSH_PORT), timeout=0.2)


async def test_it_installs_sshd_once_and_serves_again_after_a_restart(rental):
    apt = 'echo "$*" >>/asked; [ "$1" != install ] || mv /sshd /usr/sbin'
    rental.change_image(f"mv /usr/sbin/sshd /; echo {shlex.quote(apt)} >/usr/bin/apt-get")
    for _ in "first", "second":
        rental.start()
        assert await rental.run("grep -c 'install.* openssh-server$' /asked") == "1\n"
        rental.vm.power_off()


@pytest.mark.parametrize("lacking", ["curl", "python3"])
async def test_it_calls_its_cloud_until_one_call_succeeds(rental, lacking):
    rental.change_image(f"rm -f /usr/bin/{lacking} /usr/local/bin/{lacking}")
    rental.start()
    body = json.dumps({"query": f'end(id: "{OWN_ID}") $HOME `id`'})
    closed = Call("DELETE", f"{rental.url}/closed/{OWN_ID}")
    unwilling = Call("POST", f"{rental.url}/unwilling/{OWN_ID}", "{}", '"success": *false')
    willing = Call("POST", f"{rental.url}/open/", body, '"success": *false')
    said = await rental.run(shlex.join(rental.calling(closed, unwilling, willing, closed)))
    assert rental.heard == [
        ("DELETE", "/closed/c7", "Bearer narrow-key", ""),
        ("POST", "/unwilling/c7", "Bearer narrow-key", "{}"),
        ("POST", "/open/", "Bearer narrow-key", body.replace(OWN_ID, "c7")),
    ]
    assert "narrow-key" not in said
    assert "a-secret" not in said
    with pytest.raises(shell.ScriptFailed):
        await rental.run(shlex.join(rental.calling(closed, unwilling)))


async def test_one_that_cannot_serve_stays_and_ends_its_own_bill(rental):
    rental.change_image("rm /usr/sbin/sshd /usr/bin/apt-get")
    rental.start(halt=rental.calling(Call("DELETE", f"{rental.url}/pods/{OWN_ID}")), seconds=1)

    async def heard():
        return ("cannot install openssh-server" in rental.vm.console and rental.heard) or None

    assert await poll(heard, 60) == [("DELETE", "/pods/c7", "Bearer narrow-key", "")]
    assert rental.vm.is_on


async def test_one_that_was_linked_to_does_not_end_itself(rental):
    rental.change_image("mkdir /root/.skybus-agent; touch /root/.skybus-agent/agent.pid")
    rental.start(halt=["touch", "/halted"], seconds=0)
    # The timer is a third shell, beside the first process and the one that runs sshd.
    timer_ends = "until [ $(pgrep -cf '^/bin/sh -c seconds') = 2 ]; do sleep 0.05; done"
    assert "halted" not in await asyncio.wait_for(rental.run(f"{timer_ends}; ls /"), 90)


async def test_one_that_may_run_only_once_ends_itself_when_it_is_started_again(rental):
    halt = rental.calling(Call("DELETE", f"{rental.url}/pods/{OWN_ID}"))
    rental.start(halt=halt, once=True)
    await rental.run("true")
    assert rental.heard == []
    rental.vm.power_off()
    rental.start(halt=halt, once=True)
    assert (await eventually(lambda: rental.heard))[0][:2] == ("DELETE", "/pods/c7")
    assert "sshd\n" not in rental.vm.run("ps -eo comm")


def test_the_command_fits_the_tightest_cloud(tmp_path):
    keys = Keys(ProviderContext(None, {}, tmp_path / "cloud"))
    url = f"https://{'a' * 40}.example/api/v0/instances/{OWN_ID}/"
    call = Call("PUT", url, '{"state": "stopped"}', '"success": *false')
    halt = container.api_command(call, call, key_variable="K" * 20, id_variable="I" * 20)
    words = container.command(keys.client, keys.of_host("a"), halt=halt, unclaimed_seconds=86_400)
    assert len(" ".join(words)) < 4096
    assert "\n" not in "".join(words)


def asking_for(*ports):
    machine = Machine(cloud="any", cpus=1, memory=1)
    resources = Resources(ports=list(ports))
    return NodeRequest(key="k", index=0, machine=machine, tags={}, resources=resources)


def test_ports_are_published_one_by_one():
    request = asking_for("80", "8000-8001")
    assert container.ports_to_publish(request, 4) == [10022, 80, 8000, 8001]
    found = container.endpoints(request.resources.ports, {80: ("10.0.0.1", 5), 8001: ("::1", 6)})
    assert [(each.port, each.address) for each in found] == [
        ("80", "10.0.0.1:5"),
        ("8000", None),
        ("8001", "[::1]:6"),
    ]


@pytest.mark.parametrize(
    ("ports", "cause"), [("1-4", "can open 3 ports, and the task has 4"), ("10022", "is taken")]
)
def test_ports_that_cannot_be_had_are_refused(ports, cause):
    with pytest.raises(Rejected, match=cause):
        container.ports_to_publish(asking_for(ports), 4)
