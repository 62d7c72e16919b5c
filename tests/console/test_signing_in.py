"""Signing in and out in a real browser, and what other sites' pages can do with its cookie."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.console.browsing import confirm
from tests.system.signing_in import identity_provider, use_provider
from tests.threads import served


@pytest.fixture
def neighbour():
    """Someone else's server on another port of the gateway's host. It keeps the cookies it gets."""

    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            server.cookies = self.headers["Cookie"]
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        with served(server):
            yield server


def heading(page):
    return page.get_by_role("heading", level=1)


def forged_statuses(bus, page, neighbour):
    """What the gateway answers the neighbour's page, which needs no permission to post."""
    other = page.context.new_page()
    other.goto(neighbour.url)
    statuses = []
    for path in "/v1/clusters/none/stop", "/auth/logout":
        url = bus.url("gateway") + path
        with other.expect_response(url) as answered:
            options = {"method": "POST", "mode": "no-cors", "credentials": "include"}
            other.evaluate(
                "([url, options]) => void fetch(url, options).catch(() => {})", [url, options]
            )
        statuses.append(answered.value.status)
    other.close()
    return statuses


def test_the_link_of_dashboard_signs_in_one_browser_and_no_neighbour(
    bus, visit, neighbour, tmp_path
):
    link = bus.shell(tmp_path)("dashboard", "--no-browser", "-w", "other").out.strip()
    page = visit(link, token=None)
    expect(page.get_by_text("This link has signed you in as tester")).to_be_visible()
    expect(heading(page)).to_have_text("Overview")
    expect(page).to_have_url("/?workspace=other")
    second = visit(link, token=None)
    expect(second.get_by_role("alert")).to_contain_text("This link has been used")

    assert forged_statuses(bus, page, neighbour) == [401, 403]
    assert neighbour.cookies.startswith("skybus_console_")
    stolen = {"Cookie": neighbour.cookies}
    info = httpx.get(f"{bus.url('gateway')}/v1/info", headers=stolen, trust_env=False)
    assert info.status_code == 401

    page.goto(link)  # Only the fragment differs, so the page is not loaded again.
    expect(page.get_by_text("You are still signed in as tester")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("You have signed out")).to_be_visible()
    assert (page.context.cookies(), page.evaluate("localStorage.length")) == ([], 0)


def test_a_pasted_token_signs_in_every_tab_until_it_is_revoked(bus, visit):
    def paste(token):
        page.get_by_label("Token").fill(token)
        page.get_by_label("Token").press("Enter")

    ops = bus.user("ops", role="viewer", workspaces=["other"])
    page = visit("/tokens", token=None)
    tab = page.context.new_page()
    tab.goto("/jobs/1")
    paste("wrong")
    expect(page.get_by_role("alert")).to_have_text("The token is not valid.")
    expect(heading(tab)).to_have_text("Sign in to Skybus")
    paste(f" {ops.token} ")
    expect(page.get_by_text("This browser", exact=True)).to_be_visible()
    expect(page).to_have_url("/tokens?workspace=other")
    expect(heading(tab)).to_have_text("Choose a workspace")
    assert ops.token[-20:] not in str(page.context.storage_state())

    ops.client.tokens.revoke(ops.client.info().token_id)
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    paste(bus.client.tokens.create(user="ops", role="viewer").token)
    expect(page.get_by_text("You signed in with a limited token")).to_be_visible()


def test_single_sign_on_returns_to_the_page_that_was_asked_for(bus, visit, neighbour, tmp_path):
    with identity_provider(bus.url("gateway")) as provider:
        use_provider(bus, provider, default_role="user")
        page = visit("/budgets?q=night", token=None)
        page.route("https://**", lambda route: route.abort())  # The mock's page names a stylesheet.
        page.get_by_role("link", name="Continue with single sign-on").click()
        page.locator("input[name=sub]").fill(provider.account("newcomer"))
        page.locator("input[name=sub]").press("Enter")
        expect(heading(page)).to_have_text("You are in no workspace yet")
    bus.client.workspaces.add_member("default", "newcomer@example.com")
    page.get_by_role("button", name="Check again").click()
    expect(heading(page)).to_have_text("Budgets")
    expect(page).to_have_url("/budgets?q=night")
    assert forged_statuses(bus, page, neighbour) == [403, 403]
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("You have signed out")).to_be_visible()
    assert bus.client.tokens.list(user="newcomer@example.com") == []


def test_a_proxys_user_needs_no_sign_in_and_can_write(bus, visit):
    auth = {"url": bus.url("gateway"), "proxy": {"addresses": ["127.0.0.1"]}}
    bus.configure(auth=auth | {"default_workspaces": ["default"]})
    page = visit("/tokens", token=None)
    expect(page.get_by_role("link", name="Continue with single sign-on")).to_be_visible()
    page.set_extra_http_headers({"X-Auth-Request-Email": "analyst@example.com"})
    page.reload()
    confirm(page, "New token", "Make token")
    expect(page.get_by_role("region", name="New token of analyst@example.com")).to_be_visible()
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
