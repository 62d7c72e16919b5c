"""Every page, full of work: it loads, fits a narrow screen, and passes axe's checks."""

from pathlib import Path
from pprint import pformat

from playwright.sync_api import expect

from tests.console import showcase
from tests.console.browsing import NARROW, WIDE, await_loaded, button

AXE = Path(__file__).parents[2] / "services/gateway/console/node_modules/axe-core/axe.min.js"
VIOLATIONS = """async (rules) => {
    const options = { resultTypes: ["violations"], preload: false, runOnly: rules };
    const { violations } = await axe.run(options);
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 150)}`);
}"""
AT_REST = "async () => { await Promise.allSettled(document.getAnimations().map(a => a.finished)) }"
MOST_COLOURFUL = "overview", "job-training", "job-sweep", "service"
# As a click on a link does, which spares loading the console and axe for each page.
GO = "(path) => { history.pushState(null, '', path); dispatchEvent(new Event('popstate')) }"


def test_every_page_is_whole_accessible_and_fits_a_phone(bus, jobs, serve, visit, tmp_path):
    faults = {}
    with showcase.filled(bus, serve, tmp_path) as (pages, _):
        page = visit("/nowhere")
        await_loaded(page)
        page.evaluate(AXE.read_text())
        for name, path in pages.items():
            page.set_viewport_size(WIDE)
            page.emulate_media(color_scheme="light")
            last = page.get_by_role("heading", level=1).element_handle()
            page.evaluate(GO, path)
            last.wait_for_element_state("hidden")
            await_loaded(page)
            found = page.evaluate(VIOLATIONS, ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"])
            page.set_viewport_size(NARROW)
            page.emulate_media(color_scheme="dark")
            if name in MOST_COLOURFUL:
                found += page.evaluate(VIOLATIONS, ["color-contrast"])
            if page.evaluate("document.documentElement.scrollWidth") > NARROW["width"]:
                found.append("it is wider than the screen")
            if page.title().startswith("Not found") or page.get_by_text("Try again").count():
                found.append("it did not load")
            faults |= {name: found} if found else {}
    assert not faults, pformat(faults, width=200)


def test_a_command_in_an_errors_hint_is_readable(bus, visit):
    bus.client.users.add("taken")
    page = visit("/users")
    await_loaded(page)
    button(page, "Add user").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("taken")
    button(dialog, "Add user").click()
    expect(dialog.get_by_role("alert").locator("code")).to_have_text("skybus users list")
    page.evaluate(AXE.read_text())
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        page.evaluate(AT_REST)
        assert page.evaluate(VIOLATIONS, ["color-contrast"]) == []
    bus.client.users.remove("taken")
