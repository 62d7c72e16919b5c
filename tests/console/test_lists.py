"""The five lists, and the pages of clusters, their jobs, pools and volumes."""

import json
import re

from playwright.sync_api import expect

from skybus import Task
from tests.console.browsing import NARROW, await_loaded, button, confirm
from tests.system import serving
from tests.system.managing import SPOT, Managing
from tests.waiting import until

HOSTILE = "<img src=x onerror=alert(1)> 100%_\\ &amp; " + "W" * 150
# Copies of a job that has ended, numbered as launches would be.
COPIES = """
    WITH numbered AS (
        UPDATE jobs.counters SET last_managed_id = last_managed_id + $2
        WHERE workspace = 'default' RETURNING last_managed_id - $2 AS last
    )
    INSERT INTO jobs.managed_jobs
    SELECT (jsonb_populate_record(job, own || jsonb_build_object(
        'folded_name', own -> 'name', 'published', published || own
    ))).*
    FROM jobs.managed_jobs AS job, numbered, generate_series(1, $2) AS n, jsonb_build_object(
        'uid', md5(job.uid || n), 'id', last + n, 'name', 'paged-' || n
    ) AS own
    WHERE job.workspace = 'default' AND id = $1
"""


def names(page):
    return page.get_by_role("table").first.locator("a.name")


def expect_status(page, status):
    expect(page.locator(".page-head .status")).to_have_text(status)


def go(page, section, name=None):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=section).click()
    if name:
        page.get_by_role("link", name=name, exact=True).click()


def test_jobs_are_searched_filtered_and_paged_in_the_address_and_change_live(bus, jobs, visit):
    bus.configure(sim={"enabled": True, "capacity": {"west-a": 0}})
    unfit = "resources: {infra: sim, gpus: 'H100:64'}\nrun: 'true'"
    header = f"name: {json.dumps(HOSTILE)}\nexecution: serial\n---\n"
    odd = jobs.finish(jobs.launch(f"{header}{unfit}\n---\n{unfit}"))["id"]
    bus.sql(COPIES, odd, 52)
    ann = Managing(bus.user("ann"))
    waiting = ann.launch("name: paged-live\nresources: {infra: sim/west/west-a}\nrun: 'true'")

    page = visit("/jobs")
    search = page.get_by_role("searchbox")
    search.fill("PAGED-")
    expect(button(page, "All 53")).to_be_visible()
    expect(page.get_by_role("row", name="paged-live")).to_contain_text("trying again")
    button(page, "Failed 52").click()
    expect(names(page)).to_have_text([f"paged-{n}" for n in range(52, 2, -1)])
    button(page, "Next").click()
    expect(names(page)).to_have_text(["paged-2", "paged-1"])
    page.reload()
    expect(names(page)).to_have_text(["paged-2", "paged-1"])
    expect(search).to_have_value("PAGED-")
    button(page, "Waiting 1").click()  # A change of filter leads back to the first page.
    expect(page).to_have_url("/jobs?search=PAGED-&status=waiting")
    expect(names(page)).to_have_text(["paged-live"])
    button(page, "Mine").click()
    expect(page.get_by_text("No jobs match")).to_be_visible()
    page.get_by_role("link", name="Show all").click()
    expect(search).to_have_value("")

    row = page.get_by_role("row", name="paged-live")
    row.get_by_role("link", name="ann").click()
    expect(button(page, "Remove the filter Owner ann")).to_be_visible()
    ann.cancel(waiting)
    expect(row).to_contain_text("Cancelled")

    page.goto("/jobs?status=napping")
    expect(page.get_by_role("alert")).to_contain_text("Input should be 'SCHEDULED'")
    page.goto(f"/jobs?search={odd}")
    expect(page.get_by_role("link", name=f"Go to job {odd}, {HOSTILE}")).to_be_visible()
    search.fill("%_\\")
    expect(names(page)).to_have_text([HOSTILE])
    assert page.get_by_role("main").locator("img").count() == 0
    page.set_viewport_size(NARROW)
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]


def test_a_cluster_is_followed_from_its_wait_until_after_it_is_gone(bus, visit):
    bus.configure(sim={"enabled": True, "capacity": {"west-a": 0}})
    page = visit("/clusters")
    expect(page.get_by_text("No clusters", exact=True)).to_be_visible()
    text = f"resources: {{infra: sim/west/west-a, ports: 8080}}\nrun: echo '{HOSTILE}'; sleep 600"
    bus.client.launch(Task.from_yaml(text), "dev", retry_until_up=True, wait=False)
    page.get_by_role("link", name="dev", exact=True).click()
    expect(page.get_by_text("It waits for capacity")).to_be_visible()
    expect(page.get_by_role("table", name="Places tried")).to_contain_text("No capacity")
    bus.configure(sim={"enabled": True})
    expect(page.get_by_role("table", name="Endpoints")).to_contain_text(":8080")
    expect(page.get_by_role("log")).to_contain_text("dev is up")

    page.get_by_role("link", name="Job 1").click()
    expect(page.get_by_role("log")).to_contain_text(HOSTILE)
    confirm(page, "Cancel", "Cancel job")
    expect_status(page, "Cancelled")
    cost = page.get_by_role("group", name="Cost", exact=True)
    expect(cost).to_contain_text(re.compile(r"\$0\.0*[1-9]"))
    page.go_back()

    button(page, "Autostop").click()
    page.get_by_label("Do this").select_option("down")
    page.get_by_label("idle minutes").fill("45")
    button(page, "Save").click()
    expect(page.get_by_text("Take down if idle 45 min")).to_be_visible()
    button(page, "Take down").click()
    button(page, "Go back").click()
    assert bus.client.cluster("dev").wanted == "UP"
    confirm(page, "Stop", "Stop cluster")
    expect_status(page, "Stopped")
    bus.configure(sim={"enabled": True, "capacity": {"west-a": 0}})
    button(page, "Start").click()
    button(page, "Start cluster").click()
    refusal = page.get_by_role("alert").filter(has_text="It could not be started")
    expect(refusal).to_contain_text("west-a has no capacity")
    page.keyboard.press("Escape")
    bus.configure(sim={"enabled": True})
    confirm(page, "Start", "Start cluster")
    expect_status(page, "Up")
    confirm(page, "Take down", "Take down cluster")
    expect(page.get_by_text("This cluster is gone")).to_be_visible()
    assert not bus.machines()
    expect(page.get_by_role("table", name="Jobs")).to_contain_text("Cancelled")
    page.reload()
    expect(page.get_by_text("This cluster is gone")).to_be_visible()
    await_loaded(page)
    expect(page.get_by_role("alert").or_(button(page, "Take down"))).to_have_count(0)


def test_only_their_owner_is_offered_changes_to_pools_volumes_and_clusters(bus, serve, jobs, visit):
    ann = bus.user("ann")
    calls = Managing(ann)
    calls.apply("warm", f"{SPOT}setup: echo warming up\npool: {{workers: 0}}")
    ann.client.volumes.apply(name="data", infra="local")
    ann.client.launch(Task.from_yaml("volumes: {~/d: data}\nrun: sleep 600", infra="local"), "anns")
    chat = serving.task()
    calls.call("POST", "/services", {"task": chat, "service": "chat"}, wait=60)

    offers = {
        ("Clusters", "anns"): ["Autostop", "Stop", "Take down", "Cancel"],
        ("Pools", "warm"): ["Scale", "Take down"],
        ("Volumes", "data"): ["Delete"],
    }
    for user in bus.user("vic", role="viewer"), bus.user("bob"), ann:
        page = visit("/pools", user.token)
        expect(names(page)).to_have_text(["warm"])
        expect(page.get_by_role("link", name="Make a pool")).to_have_count(int(user.name != "vic"))
        for (section, name), actions in offers.items():
            go(page, section, name)
            expect(page.get_by_role("region", name="Details")).to_contain_text("ann")
            if section == "Clusters":
                expect(page.get_by_role("link", name="Job 1")).to_be_visible()
            asking = page.get_by_role("main").locator("[aria-haspopup=dialog]")
            expect(asking).to_have_text(actions if user is ann else [])

    button(page, "Delete").click()
    button(page, "Delete volume").click()
    expect(page.get_by_role("dialog")).to_contain_text("in use by cluster anns")
    page.keyboard.press("Escape")
    ann.client.down("anns")
    expect(page.get_by_text("Nothing uses it")).to_be_visible()
    confirm(page, "Delete", "Delete volume")
    expect(page.get_by_text("No volumes", exact=True)).to_be_visible()

    go(page, "Services")
    expect(page.get_by_role("row", name="chat")).to_contain_text("1 of 1")
    button(page, "Failed").click()
    expect(page.get_by_text("No services match")).to_be_visible()

    go(page, "Pools", "warm")
    queued = calls.launch("name: queued-up\nrun: sleep 600", pool="warm")
    expect(page.get_by_role("group", name="Tasks queued")).to_have_text(re.compile("1$"))
    assert ann.client.jobs.tasks(queued)[0].reason == "waiting for a worker of pool warm"
    button(page, "Scale").click()
    page.get_by_role("spinbutton", name="Workers").fill("1")
    button(page, "Scale pool").click()
    expect(page.get_by_role("row", name="queued-up")).to_contain_text("Running")
    page.get_by_role("combobox", name="Which log").select_option("1")
    expect(page.get_by_role("log")).to_contain_text("warming up")
    confirm(page, "Take down", "Take down pool")
    expect(page.get_by_text("No pools", exact=True)).to_be_visible()
    ann.client.serve.down("chat")
    until(lambda: not bus.machines())
