"""The pages for users, tokens, workspaces, budgets and dead letters."""

import json

from playwright.sync_api import expect

from tests.console.browsing import confirm

MARKUP = "<img src=x onerror=alert(1)>"


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def ask(page, action, within=None):
    (within or page).get_by_role("button", name=action, exact=True).click()
    return page.get_by_role("dialog")


def agree(dialog, answer):
    dialog.get_by_role("button", name=answer, exact=True).click()
    expect(dialog).to_be_hidden()


def test_an_admin_takes_in_a_user_and_lets_them_go(bus, visit):
    page = visit("/workspaces")
    dialog = ask(page, "New workspace")
    dialog.get_by_label("Name").fill("vision")
    agree(dialog, "Make workspace")

    page.get_by_role("link", name="Users").click()
    dialog = ask(page, "Add user")
    dialog.get_by_label("Name").fill("intake bot")
    dialog.get_by_label("Name").press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("a user's name has up to 128 letters")
    dialog.get_by_label("Name").fill("intake-bot")
    dialog.get_by_label("Kind").select_option("service")
    agree(dialog, "Add user")
    dialog = ask(page, "Edit", row(page, "intake-bot"))
    dialog.get_by_role("combobox", name="Role").select_option("user")
    dialog.get_by_role("checkbox", name="default").uncheck()
    dialog.get_by_role("checkbox", name="vision").check()
    agree(dialog, "Save")
    user = bus.client.users.get("intake-bot")
    assert (user.kind, user.role, user.workspaces) == ("service", "user", ["vision"])

    page.get_by_role("link", name="Show tokens of intake-bot").click()
    dialog = ask(page, "New token")
    dialog.get_by_label("Name").fill(MARKUP)
    dialog.get_by_label("Highest role").select_option("viewer")
    agree(dialog, "Make token")
    shown = page.get_by_role("region", name="New token of intake-bot")
    bot = bus.caller("intake-bot", shown.locator("pre").inner_text())
    assert (bot.client.info().user, bot.client.info().role) == ("intake-bot", "viewer")
    shown.get_by_role("button", name="Done").click()
    expect(page.get_by_text(bot.token)).to_have_count(0)
    confirm(page, "Revoke", "Revoke token", row(page, MARKUP))
    assert bot.http.get("/v1/info").status_code == 401

    page.get_by_role("link", name="Workspaces").click()
    dialog = ask(page, "Members", row(page, "vision"))
    dialog.get_by_role("checkbox", name="intake-bot").uncheck()
    agree(dialog, "Save")
    assert bus.client.workspaces.get("vision").members == []
    page.get_by_role("combobox", name="Workspace").select_option("vision")
    expect(page).to_have_url("/workspaces?workspace=vision")
    confirm(page, "Delete", "Delete workspace", row(page, "vision"))
    expect(page).to_have_url("/workspaces")
    expect(row(page, "default")).to_be_visible()
    expect(row(page, "vision")).to_have_count(0)
    page.get_by_role("link", name="Users").click()
    confirm(page, "Remove", "Remove user", row(page, "intake-bot"))
    page.get_by_label("Show removed users").check()
    expect(row(page, "intake-bot")).to_contain_text("Removed")


def test_an_admin_sets_budgets_which_a_viewer_only_reads(bus, visit):
    page = visit("/budgets")
    reader = visit("/budgets", bus.user("auditor", role="viewer").token)
    expect(reader.get_by_text("No budget binds you here")).to_be_visible()
    dialog = ask(page, "New budget")
    dialog.get_by_label("Name").fill("team")
    dialog.get_by_role("combobox", name="For", exact=True).select_option("workspace default")
    dialog.get_by_label("Name").press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("at least one limit")
    dialog.get_by_label("GPUs at once").fill("8")
    dialog.get_by_label("A launch that does not fit").select_option("queue")
    agree(dialog, "Save budget")
    dialog = ask(page, "Edit")
    dialog.get_by_label("Dollars", exact=True).fill("2500.5")
    agree(dialog, "Save budget")
    dialog = ask(page, "New budget")
    dialog.get_by_label("Name").fill("team")
    dialog.get_by_role("combobox", name="For", exact=True).select_option("user auditor")
    dialog.get_by_label("GPUs at once").fill("1")
    dialog.get_by_label("Name").press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("already a budget team")
    agree(dialog, "Go back")
    saved = bus.http.get("/v1/budgets/team").json()
    assert [saved[key] for key in ("gpus", "dollars", "action")] == [8, 2500.5, "queue"]

    expect(reader.get_by_role("region", name="team")).to_contain_text("of $2,500.50")
    expect(reader.get_by_role("main").get_by_role("button")).to_have_count(0)
    expect(reader.get_by_role("link", name="Users")).to_have_count(0)
    for path in "/users", "/workspaces", "/dead-letters/1":
        reader.goto(path)
        expect(reader.get_by_text("This page is for admins")).to_be_visible()
    dialog = ask(page, "Delete")
    dialog.get_by_role("button", name="Delete budget").hover()
    page.mouse.down(click_count=2)  # The end of a double click agrees to nothing.
    page.mouse.up(click_count=2)
    expect(dialog.get_by_role("button", name="Go back")).to_be_visible()
    agree(dialog, "Delete budget")
    expect(page.get_by_text("No budgets")).to_be_visible()


def test_a_dead_letter_is_opened_replayed_and_discarded(bus, visit):
    page = visit("/dead-letters")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    body = json.dumps({"owner": "tester", "workspace": "default", "envs": {"HF": "hunter2tuna"}})
    bus.with_jetstream(lambda js: js.publish("skybus.cmd.gateway.forget_secrets", body.encode()))
    page.get_by_role("link", name="cmd.gateway.forget_secrets").click()
    expect(page.get_by_role("region", name="Body")).to_contain_text('"HF": "***"')
    dialog = ask(page, "Replay")
    dialog.get_by_role("button", name="Replay").click()
    expect(dialog.get_by_role("alert")).to_contain_text("still cannot handle")
    agree(dialog, "Go back")
    confirm(page, "Discard", "Discard")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert bus.client.diagnostics.dead_letters() == []
