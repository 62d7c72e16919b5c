"""Writing a task, comparing its prices, and launching it."""

import re

from playwright.sync_api import expect

from tests.console.browsing import button, confirm
from tests.waiting import until

BROKEN = "# café\r\nresources:\r\n  cpu: 2\r\nrun: <b>true</b>\r\n"
UNSET = """resources: {infra: sim, accelerators: L4, use_spot: true}
envs: {EPOCHS: }
secrets: {PHRASE: }
run: echo "$EPOCHS epochs, ${#PHRASE} letters"
"""
PHRASE = "open\nsesame"


def editor(page):
    return page.get_by_role("textbox", name="Task file")


def wait_for_the_end(route):
    """Or on a slow machine the page would move on before the refusal came."""
    route.continue_(url=f"{route.request.url}&wait=60")


def test_a_files_errors_are_shown_by_line_and_a_viewer_can_only_plan(bus, visit):
    page = visit("/launch", token=bus.user("auditor", role="viewer").token)

    def open_file(content):
        with page.expect_file_chooser() as chooser:
            button(page, "Open a file").click()
        chooser.value.set_files({"name": "task.yaml", "mimeType": "text/yaml", "buffer": content})

    open_file(BROKEN.encode("utf-16"))
    problem = page.get_by_role("list", name="Problems").get_by_role("button")
    expect(problem).to_have_text("Line 3: unknown key 'cpu' in resources Did you mean 'cpus'?")
    expect(page.locator(".editor-mark")).to_have_attribute("data-line", "3")
    open_file(b"\r\n")
    expect(page.get_by_role("alert")).to_contain_text("It is empty")
    open_file(b"#" * (2**20 + 1))
    expect(page.get_by_role("alert")).to_contain_text("larger than 1 MiB")

    problem.click()  # It selects the line.
    page.keyboard.type("  any_of:\n- cpus: 1")
    mended = "# café\nresources:\n  any_of:\n    - cpus: 1\nrun: <b>true</b>\n"
    expect(editor(page)).to_have_value(mended)
    page.keyboard.press("Tab")
    expect(editor(page)).not_to_be_focused()
    page.reload()
    expect(editor(page)).to_have_value(mended)
    expect(page.get_by_role("row", name="local Chosen")).to_be_visible()
    expect(page.get_by_text("As a viewer you can plan, but not launch.")).to_be_visible()
    expect(button(page, "Launch")).to_have_count(0)

    editor(page).fill("config: {kubernetes: {pod_config: {spec: {hostPID: true}}}}")
    expect(page.get_by_role("alert")).to_contain_text("pod_config.spec.hostPID")


def test_a_cluster_is_launched_once_on_the_alternative_that_was_picked(bus, visit):
    page = visit("/launch?kind=cluster")
    editor(page).fill(UNSET)
    page.get_by_label("Name", exact=True).fill("dev")
    page.get_by_role("textbox", name="EPOCHS").fill("3")
    rows = page.get_by_role("table", name="Places for this launch").get_by_role("row")
    expect(rows.nth(1)).to_contain_text(re.compile(r"sim/east-aChosenSpotSimulated.*\$0\.24"))
    expect(rows.filter(has_text="sim/west-a")).to_contain_text("costs $0.0480 more")
    button(page, "All clouds").click()
    expect(page.get_by_role("region", name="Plan")).to_contain_text("Nothing fits")
    editor(page).fill(UNSET.replace(", use_spot: true", ""))
    expect(
        page.get_by_role("row", name="Cheapest On demand Estimate Cannot launch")
    ).to_be_visible()
    button(page, "This launch").click()
    page.get_by_role("button", name="Use sim/west-a").click()
    expect(rows).to_have_count(2)
    expect(page.get_by_text("Give a value for PHRASE.")).to_be_visible()
    expect(button(page, "Launch")).to_be_disabled()
    page.get_by_role("textbox", name="PHRASE").fill(PHRASE)

    terms = {"scope": "user", "target": "tester", "gpus": 0}
    bus.http.put("/v1/budgets/tight", json=terms).raise_for_status()
    dialog = page.get_by_role("dialog", name="Launch cluster dev?")
    page.route("**/v1/clusters?*", wait_for_the_end, times=1)
    try:
        button(page, "Launch").click()
        expect(dialog).to_contain_text("$0.88/hSimulatedL4:1 on sim/west-a")
        button(dialog, "Launch cluster").click()
        expect(dialog.get_by_role("alert")).to_contain_text("tight")
    finally:
        bus.http.delete("/v1/budgets/tight")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/v1/clusters?*", lose_the_answer, times=1)
    button(dialog, "Launch cluster").click()
    expect(dialog.get_by_role("alert")).to_contain_text("cannot be reached")
    # Its plan now finds the cluster, and yet this must be a repeat of that launch.
    button(dialog, "Go back").click()
    button(page, "Launch").click()
    expect(dialog).to_contain_text("may have gone through")
    button(dialog, "Launch cluster").dblclick()
    expect(page).to_have_url("/clusters/dev")
    [job] = bus.client.queue("dev")
    assert bus.finish(job)[1] == f"3 epochs, {len(PHRASE)} letters\n".encode()
    assert bus.client.cluster("dev").machine.zone == "west-a"
    assert "sesame" not in (kept := page.evaluate("JSON.stringify([sessionStorage, localStorage])"))
    assert "PHRASE" not in kept


def test_each_example_plans_as_its_kind_and_a_free_launch_may_rent_nothing(jobs, visit):
    page = visit("/launch")
    editor(page).fill("workdir: ~/project\nrun: ls")
    expect(page.get_by_text("It needs ~/project.")).to_be_visible()
    expect(page.get_by_text("No added cost")).to_be_visible()
    expect(button(page, "Launch")).to_be_disabled()

    examples = page.get_by_role("combobox", name="Examples")
    *of_jobs, service, pool = examples.get_by_role("option").all_text_contents()[1:]
    for name, kind in [*((each, "Job") for each in of_jobs), (service, "Service"), (pool, "Pool")]:
        examples.select_option(name)
        expect(page.get_by_text("Valid", exact=True)).to_be_visible()
        expect(button(page, "Launch")).to_be_enabled()
        expect(button(page, kind)).to_have_attribute("aria-pressed", "true")
    page.get_by_label("Name", exact=True).fill("warm")
    with page.expect_request("**/v1/pools?*") as sent:
        confirm(page, "Launch", "Launch pool")
    assert sent.value.post_data_json["free_only"] is True
    expect(page).to_have_url("/pools/warm")
    assert jobs.call("GET", "/pools/warm")["scaling"]["max_workers"] == 2


def test_a_job_may_wait_for_the_teams_gpus_but_not_for_what_nobody_has(bus, jobs, visit):
    bus.launch("busy", gpus="H100:4")
    page = visit("/launch?cloud=local&gpus=B200:1")
    expect(page.get_by_text("It cannot be launched like this")).to_be_visible()
    page.goto("/launch?cloud=local&gpus=H100:1")
    expect(page.get_by_text("It will wait for room")).to_be_visible()
    confirm(page, "Launch", "Launch job")
    expect(page).to_have_url(re.compile(r"/jobs/\d+$"))
    bus.client.down("busy")
    path = page.url[page.url.index("/jobs/") :]
    assert jobs.call("GET", path, wait=60)["status"] == "SUCCEEDED"


def test_a_launch_whose_dialog_was_closed_is_reported_and_happens_once(bus, jobs, visit):
    page = visit("/launch")
    editor(page).fill("name: left-early\nrun: 'true'")
    held = []
    page.route("**/v1/jobs?*", lambda route: held.append(route), times=1)
    dialog = page.get_by_role("dialog")
    button(page, "Launch").click()
    button(dialog, "Launch job").click()
    expect(dialog).to_contain_text("Closing does not undo it")
    page.keyboard.press("Escape")
    button(page, "Launch").click()
    expect(dialog).to_contain_text("may have gone through")
    until(lambda: page.title() and held)  # Playwright hears of a route only during a call.
    wait_for_the_end(held[0])
    expect(page.get_by_text("The job was launched before you closed")).to_be_visible()
    button(dialog, "Launch job").click()
    expect(page).to_have_url(re.compile(r"/jobs/\d+$"))
    assert len(bus.client.jobs.queue(name="left-early")) == 1


def test_a_launch_that_fails_after_its_answer_says_so(bus, visit):
    bus.configure(sim={"enabled": True, "capacity": {"europe-a": 0}})
    page = visit("/launch?kind=cluster")
    editor(page).fill("resources: {infra: sim/europe, cpus: 2}")
    page.get_by_label("Name", exact=True).fill("late")

    def answer_at_once(route):
        route.continue_(url=f"{route.request.url}&wait=0")

    page.route("**/v1/clusters?*", answer_at_once, times=1)
    button(page, "Launch").click()
    with page.expect_response("**/v1/clusters?*") as answered:
        button(page, "Launch cluster").click()
    assert answered.value.status == 202
    page.keyboard.press("Escape")
    expect(page.get_by_text(re.compile("request for late failed: .*europe-a"))).to_be_visible()
