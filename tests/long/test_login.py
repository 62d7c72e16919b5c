"""`api login` and `api logout`, as the real command, against two replicas of the gateway."""

import json
import re
import stat
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.client.shell import Shell, read_until
from tests.system.deployment import TOKEN, Deployment
from tests.system.signing_in import Browser, code_on, identity_provider
from tests.waiting import until

PROXY_SECRET = "what-only-the-proxy-knows"


@pytest.fixture(scope="module")
def team(server_folder):
    with (
        Deployment(server_folder("login")) as team,
        identity_provider(team.url("gateway")) as team.provider,
    ):
        secrets = {"SKYBUS_OIDC_CLIENT_SECRET": team.provider.client_secret}
        for name in "gateway", "replica":
            team.spawn(name, ["gateway"], SKYBUS_PROXY_SECRET=PROXY_SECRET, **secrets)
        team.start("gateway", "replica", "provisioner")
        yield team


@pytest.fixture
def skybus(tmp_path):
    shell = Shell(tmp_path / "laptop", tmp_path)
    for name in "BROWSER", "DISPLAY", "WAYLAND_DISPLAY":
        shell.env.pop(name, None)
    shell.saved = tmp_path / "laptop" / "login.json"
    return shell


class InTurns(httpx.HTTPTransport):
    """Sends a browser's calls to each of the two gateways in turn."""

    def __init__(self, team):
        super().__init__(verify=False)
        self._ports = [httpx.URL(team.url(name)).port for name in ("gateway", "replica")]
        self._public = self._ports[0]

    def handle_request(self, request):
        url = request.url
        if url.port == self._public:
            self._ports.reverse()
            url = url.copy_with(port=self._ports[0])
        sent = httpx.Request(request.method, url, headers=request.headers, content=request.read())
        return super().handle_request(sent)


@contextmanager
def logging_in(skybus, url, **options):
    with skybus.start("api", "login", "-e", url, **options) as process:
        printed = read_until(process.stderr, b"challenge=")
        while not (link := re.search(rb"(http\S+)\n", printed)):
            printed += read_until(process.stderr, b"\n")
        yield process, link[1].decode()


def status_with(team, token):
    return team.caller("anyone", token).http.get("/v1/info").status_code


def test_signing_in_over_ssh_and_out_again(team, skybus):
    url = team.url("gateway")
    oidc = {"issuer": team.provider.url, "client_id": team.provider.client_id}
    team.configure(auth={"url": url, "oidc": oidc, "default_workspaces": ["other"]})
    with logging_in(skybus, url) as (login, link), Browser(url, transport=InTurns(team)) as browser:
        code = code_on(browser.sign_in(team.provider.account("ada"), link))
        out, err = login.communicate(f"a typing mistake\n{code}\n".encode())
    assert login.returncode == 0, err
    assert b"as ada@example.com, with the role viewer, until" in out
    assert b"That code is wrong" in err
    assert stat.S_IMODE(skybus.saved.stat().st_mode) == 0o600
    assert skybus.json("status") == []  # In the workspace `other`, which the login chose.
    token = skybus("api", "token").out.strip()
    assert token.encode() not in out + err
    assert not (skybus.saved.parent / "postgres").exists()

    elsewhere = skybus("api", "token", env={"SKYBUS_ENDPOINT": team.url("replica")}, code=1)
    assert "no usable token" in elsewhere.err
    assert skybus("api", "token", env={"SKYBUS_TOKEN": TOKEN}).out.strip() == TOKEN
    assert "the saved login names another" in skybus("api", "stop", code=1).err
    assert "not running" in skybus("api", "stop", env={"SKYBUS_ENDPOINT": "standalone"}).out

    assert status_with(team, token) == 200
    assert "revoked" in skybus("api", "logout").out
    assert (status_with(team, token), skybus.saved.exists()) == (401, False)
    assert "other" not in (skybus.saved.parent / "config.yaml").read_text()


def test_signing_in_through_a_proxy_opens_the_browser(team, skybus, tmp_path):
    url, opened, program = team.url("gateway"), tmp_path / "opened", tmp_path / "browser"
    team.configure(auth={"url": url, "proxy": {}})
    program.write_text(f"#!{sys.executable}\nimport sys\nopen('{opened}', 'w').write(sys.argv[1])")
    program.chmod(0o700)
    added = {"X-Auth-Request-Email": "bo@example.com", "X-Skybus-Proxy-Secret": PROXY_SECRET}
    tokens = []
    for _ in range(2):
        with (
            logging_in(skybus, url, env={"BROWSER": str(program)}) as (login, link),
            Browser(url, headers=added) as browser,
        ):
            until(lambda link=link: opened.exists() and opened.read_text() == link)
            _, err = login.communicate(f"{code_on(browser.get(link))}\n".encode())
        assert b"in no workspace yet" in err
        tokens.append(json.loads(skybus.saved.read_text())["token"])
    assert [status_with(team, token) for token in tokens] == [401, 200]
    info = skybus("api", "info").out
    assert re.search(r"bo@example.com\nRole: +viewer\nWorkspaces: none\n.*saved login, until", info)


def test_signing_in_with_a_token(team, skybus):
    team.configure()
    url, robot = team.url("gateway"), team.user("robot")
    assert "takes only tokens" in skybus("api", "login", "-e", url, code=1).err
    assert "not valid" in skybus("api", "login", "-e", url, "--token", "wrong", code=1).err
    assert not skybus.saved.exists()
    piped = skybus("api", "login", "-e", f"{url}/", "--token", stdin=f"\ufeff{robot.token}\r\n")
    assert "as robot" in piped.out
    skybus("api", "logout", "--no-revoke")
    skybus("api", "login", "-e", url, "--token", robot.token)
    team.client.tokens.revoke_all("robot")
    assert "revoked" in skybus("api", "token", code=1).err
    skybus("api", "logout")
    assert not skybus.saved.exists()
