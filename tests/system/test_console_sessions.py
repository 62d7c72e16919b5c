"""A token's code opens a browser's session, which is never stronger and never lasts longer."""

import json
from datetime import datetime, timedelta

import httpx
import pytest

from tests.system.signing_in import Browser
from tests.waiting import until

KEY = "Skybus-Session-Key"


@pytest.fixture
def page(bus):
    """Calls as the console's page does."""
    with Browser(bus.url("gateway"), headers={"Origin": bus.url("gateway")}) as browser:
        yield browser


def code_of(client):
    return client.dashboard_link().partition("#code=")[2]


def redeem(page, code, **headers):
    answer = page.post("/auth/console", json={"code": code}, headers=headers)
    if answer.is_success:
        page.headers[KEY] = answer.json()["key"]
    return answer


def test_a_code_works_once_and_neither_half_of_its_session_works_alone(bus, page):
    code, late = code_of(bus.client), code_of(bus.client)
    opened = redeem(page, code)
    cookie, *terms = opened.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=strict"} <= set(terms)
    assert page.user() == "tester"
    assert redeem(page, code).status_code == 401
    bus.sql("UPDATE gateway.console_codes SET expires_at = now() - interval '1 second'")
    assert [redeem(page, bad).status_code for bad in (late, "", "\0é")] == [401] * 3

    key, half = page.headers[KEY], cookie.partition("=")[2]
    whole = f"skybus_{key}{half}"
    bus.configure(auth={"url": bus.url("gateway"), "proxy": {"addresses": ["127.0.0.2"]}})
    with Browser(bus.url("gateway")) as other:
        assert other.get("/v1/info", headers={KEY: key, "Cookie": cookie}).status_code == 200
        for headers in (
            {"Cookie": cookie},
            {KEY: key},
            {KEY: "nonsense", "Cookie": cookie},
            {"Authorization": f"Bearer {whole}"},
            {"Cookie": f"skybus_session={whole}"},
        ):
            assert other.get("/v1/info", headers=headers).status_code == 401
    terminal = page.get(
        f"/auth/terminal?challenge={'0' * 64}", headers={"X-Auth-Request-Email": "a"}
    )
    assert (terminal.status_code, page.post("/v1/console-codes").status_code) == (403, 403)

    bus.configure()
    assert redeem(page, code_of(bus.client)).is_success  # It takes the first one's place.
    assert len(page.cookies) == 1
    assert "revoked" in page.get("/v1/info", headers={KEY: key, "Cookie": cookie}).json()["detail"]
    assert page.post("/auth/logout").is_success
    assert (page.user(), len(page.cookies)) == (None, 0)
    entries = bus.http.get("/v1/audit?user=tester").json()["items"]
    assert {"create_console_code", "sign_in_console", "sign_out"} <= {
        e["operation"] for e in entries
    }
    written = json.dumps(entries) + (bus.folder / "gateway.log").read_text()
    assert not [secret for secret in (code, half, key) if secret in written]


def test_only_the_servers_own_pages_sign_in_write_and_sign_out(bus, page):
    code, neighbour = code_of(bus.client), "http://127.0.0.1:30001"
    strangers = [
        {"Origin": neighbour},
        {"Origin": "null"},
        {"Origin": neighbour, "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    assert [redeem(page, code, **each).status_code for each in strangers] == [403] * 4
    behind_a_proxy = {"Origin": "https://skybus.test", "Sec-Fetch-Site": "same-origin"}
    assert "; Secure" in redeem(page, code, **behind_a_proxy).headers["set-cookie"]
    assert redeem(page, code_of(bus.client)).is_success
    for path in "/v1/clusters/none/stop", "/auth/logout":
        assert [page.post(path, headers=each).status_code for each in strangers] == [403] * 4
    assert page.post("/v1/clusters/none/stop").status_code == 404
    del page.headers["Origin"]
    assert page.post("/v1/clusters/none/stop").status_code == 403
    assert page.user() == "tester"


def test_a_session_keeps_its_tokens_caps_and_ends_with_it(bus, page):
    ann = bus.user("ann", workspaces=["default", "other"])
    weak = ann.client.tokens.create(role="viewer", workspace="other", days=0.01)
    client = bus.caller("ann", weak.token, "other").client
    assert client.dashboard_link().startswith(f"{bus.url('gateway')}/?workspace=other#code=")
    unused = code_of(client)
    opened = redeem(page, code_of(client)).json()
    assert datetime.fromisoformat(opened["expires_at"]) == weak.expires_at
    info = page.get("/v1/info").json()
    assert (info["role"], info["workspaces"], info["token_is_capped"]) == (
        "viewer",
        ["other"],
        True,
    )
    assert page.post("/v1/tokens", json={}).status_code == 403
    ann.client.tokens.revoke(weak.id)
    assert (page.user(), redeem(page, unused).status_code) == (None, 401)
    assert [token.kind for token in ann.client.tokens.list()] == ["api"]

    bus.configure(auth={"session_hours": 1})
    del page.headers[KEY]  # The page stops sending a key that was refused.
    page.cookies.set(another_servers := "skybus_console_0123456789ab", "half")
    redeem(page, code_of(ann.client))
    assert set(page.cookies) == {another_servers, f"skybus_console_{page.headers[KEY][:12]}"}
    (session,) = [token for token in ann.client.tokens.list() if token.kind == "session"]
    assert abs(session.expires_at - session.created_at - timedelta(hours=1)) < timedelta(minutes=1)


def test_wrong_codes_and_sign_ins_are_limited_by_address_and_counted_apart(bus):
    bus.configure(limits={"failures_per_second": 0.001, "failure_burst": 1})
    transport = httpx.HTTPTransport(local_address="127.0.0.4", verify=False)
    url, held_back = bus.url("gateway"), code_of(bus.client)
    with Browser(url, headers={"Origin": url}, transport=transport) as page:
        codes = "wrong", "wrong", code_of(bus.client), held_back
        assert [redeem(page, code).status_code for code in codes] == [401, 429, 200, 429]
    bus.configure()
    with Browser(url, headers={"Origin": url}) as elsewhere:
        assert redeem(elsewhere, held_back).status_code == 200


def test_changing_the_built_in_administrators_token_ends_its_sessions(bus, page, monkeypatch):
    redeem(page, code_of(bus.client))
    with monkeypatch.context() as patch:
        patch.setattr("tests.system.deployment.TOKEN", "a-new-token")
        bus.spawn("renewed", ["gateway"])
    bus.start("renewed")
    del page.headers["Origin"]
    assert page.get(f"{bus.url('renewed')}/v1/info").status_code == 401
    assert page.user() == "tester"


def test_dashboard_hands_its_link_to_the_browser(bus, tmp_path):
    def dashboard(*flags, code=0):
        return bus.shell(tmp_path)("dashboard", *flags, code=code, env={"BROWSER": str(program)})

    opened, program = tmp_path / "opened", tmp_path / "browser"
    program.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    program.chmod(0o700)
    assert "no workspace 'absent'" in dashboard("-w", "absent", code=1).err
    assert httpx.URL(dashboard("--no-browser").out.strip()).fragment.startswith("code=")
    assert not opened.exists()
    link = dashboard("-w", "other").out
    assert "/?workspace=other#code=" in link
    until(lambda: opened.exists() and opened.read_text() == link)
