"""The pages of a managed job and of its tasks."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.console.browsing import NARROW, confirm
from tests.system.managing import SPOT
from tests.waiting import until

HOSTILE = "<img src=x onerror=alert(1)>"


def part(page, name):
    timeline = page.get_by_role("region", name="Timeline")
    return timeline.get_by_role("button", name=re.compile(name))


def test_the_timeline_tells_of_waits_failovers_and_preemptions_also_afterwards(jobs, bus, visit):
    def capacity(**zones):
        sim = {"enabled": True, "capacity": dict.fromkeys(everywhere, 0) | zones}
        bus.configure(sim=sim, retry_until_up_seconds=0.5, metrics={"sample_seconds": 0.1})

    everywhere = "east-a", "east-b", "east-c", "west-a", "west-b", "europe-a"
    capacity()
    job = jobs.launch(f"{SPOT}run: sleep 600")
    page = visit(f"/jobs/{job}")
    expect(page.get_by_role("status").filter(has_text="Why it waits")).to_contain_text("refused")
    capacity(**{"west-b": 1})
    expect(part(page, "Attempt 1, spot in sim.west-b: running")).to_be_visible()
    expect(page.get_by_role("figure", name="CPU use")).to_contain_text(re.compile(r"Memory \d+%"))
    expect(page.get_by_role("group", name="Cost so far")).to_contain_text("of machine time")
    capacity(**{"europe-a": 1})
    jobs.preempt()
    expect(part(page, "Attempt 2, spot in sim.europe-a: running")).to_be_visible()
    confirm(page, "Cancel", "Cancel job")
    assert jobs.finish(job)["status"] == "CANCELLED"

    page = visit(f"/jobs/{job}", viewport=NARROW)
    expect(page.get_by_role("status").filter(has_text="Why it ended")).to_contain_text("Cancelled")
    first, second = part(page, "Attempt 1.*preempted"), part(page, "Attempt 2.*cancelled")
    lefts = [each.bounding_box()["x"] for each in (first, part(page, "Recovering"), second)]
    assert lefts == sorted(set(lefts))
    caption = page.get_by_role("region", name="Timeline").get_by_role("note")
    part(page, "Failover").first.focus()
    expect(caption).to_contain_text(re.compile("sim/east-a, spot: .*capacity"))
    page.keyboard.press("Home")
    expect(part(page, "Pending")).to_be_focused()
    page.keyboard.press("End")  # The last attempt, or a wait for its machine to be given back.
    expect(part(page, ".").last).to_be_focused()
    expect(caption).to_contain_text(re.compile("^(Attempt 2|Cancelling)"))
    expect(page.get_by_role("table", name="Attempts")).to_contain_text("was taken back")
    expect(page.get_by_role("figure", name="CPU use")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]


def test_a_deadline_is_marked_and_only_those_who_may_are_offered_a_cancel(jobs, bus, visit):
    job = jobs.launch(f"{SPOT}estimated_duration: 10h\ndeadline: 631m\nrun: sleep 600")
    page = visit(f"/jobs/{job}", bus.user("research-bot").token)
    timeline = page.get_by_role("region", name="Timeline")
    expect(part(page, "Attempt 1.*running")).to_be_visible()
    expect(page.get_by_role("group", name="Deadline")).to_contain_text(
        re.compile(r"10 h \d+ min left")
    )
    expect(timeline.get_by_text("Deadline 10 h later")).to_be_visible()
    timeline.get_by_role("button", name="To the deadline").click()
    deadline, now = (timeline.get_by_text(text, exact=True) for text in ("Deadline", "Now"))
    assert deadline.bounding_box()["x"] - now.bounding_box()["x"] > 700
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


def test_a_graph_with_a_sweep_is_drawn_retried_and_keeps_names_as_text(jobs, visit, tmp_path):
    job = jobs.launch(f"""
name: report
---
name: shard
matrix: {{PART: [a, {json.dumps(HOSTILE)}]}}
run: '[ "$PART" = a -o -e {tmp_path}/mended ]'
---
name: join
depends_on: shard
artifacts: out
run: mkdir out; echo joined >'out/{HOSTILE}'; touch out/z{{10..69}}
""")
    page = visit(f"/jobs/{job}")
    graph = page.get_by_role("region", name="Graph")
    sweep = page.get_by_role("table", name="Tasks of the sweep")
    expect(graph.get_by_role("link", name="shard: 1 failed, 1 succeeded")).to_be_visible()
    expect(graph.get_by_role("link", name="join: Cancelled. After shard")).to_be_visible()
    sweep.get_by_role("link", name="Task 0 (PART=a): Succeeded").press("ArrowRight")
    expect(sweep.get_by_role("link", name=f"Task 1 (PART={HOSTILE}): Failed")).to_be_focused()
    expect(page.locator("main img")).to_have_count(0)

    (tmp_path / "mended").touch()
    confirm(page, "Retry", "Retry job")
    expect(sweep.get_by_role("link", name="Succeeded")).to_have_count(2)
    graph.get_by_role("link", name="join: Succeeded").click()
    expect(page).to_have_url(f"/jobs/{job}/tasks/2")
    with page.expect_download() as saving:
        page.get_by_role("button", name=f"Download out/{HOSTILE}").click()
    assert Path(saving.value.path()).read_text() == "joined\n"
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("button", name="Download out/z69")).to_be_visible()
    expect(page.get_by_role("button", name="Download out/z10")).to_have_count(0)


def test_one_task_of_a_sweep_is_cancelled_and_a_schedule_says_when_it_runs(jobs, visit):
    job = jobs.launch("max_parallel: 1\nrun: sleep 600", num_jobs=5)
    page = visit(f"/jobs/{job}")
    row = page.get_by_role("table", name="Tasks", exact=True).get_by_role("row", name="Task 3")
    expect(row).to_contain_text("max_parallel allows 1 at once")
    confirm(page, "Cancel task", "Cancel task", within=row)
    expect(page.get_by_role("link", name="Task 3: Cancelled")).to_be_visible()
    assert jobs.statuses(job).count("CANCELLED") == 1
    page.get_by_role("combobox", name="Which log").select_option("Controller's journal")
    expect(page.get_by_role("log")).to_contain_text("Launching cluster")  # And it is the only one.

    schedule = jobs.launch("schedule: {cron: '30 9 29 2 *', time_zone: UTC}\nrun: 'true'")
    page.goto(f"/jobs/{schedule}")
    expect(page.get_by_role("group", name="Next run")).to_contain_text("Feb 29")
    expect(page.get_by_role("region", name="Runs")).to_contain_text("It has not run yet")
    page.goto(f"/jobs/{job}/tasks/5")
    expect(page.get_by_role("alert")).to_contain_text("has no task 5")


def test_the_list_and_the_page_agree_on_a_cost_and_logs_outlast_the_provisioner(jobs, bus, visit):
    bus.configure(sim={"enabled": True, "disk_price": 0.5})
    machines = "num_nodes: 2\nresources: {infra: sim, gpus: L4, disk_size: 100}"
    job = jobs.launch(f"name: costly\n{machines}\nrun: echo working; sleep 600")
    page = visit("/jobs?search=costly")
    row = page.get_by_role("row", name="costly")
    expect(row).to_contain_text("Running")
    rate = 2 * (jobs.job(job)["machine"]["hourly_price"] + 50)
    expect(row).to_contain_text("2 \u00d7 L4:1")
    expect(row.get_by_role("cell").last).to_contain_text(f"${rate:.2f}/h")

    row.get_by_role("link", name="costly").click()
    expect(page.get_by_role("group", name="Cost so far")).to_contain_text(f"${rate:.2f}/h now")
    attempts = page.get_by_role("table", name="Attempts")
    expect(attempts).to_contain_text(f"${rate - 100:.2f}/h")
    page.get_by_role("region", name="Details").get_by_role("link").click()
    expect(page.get_by_role("group", name="Cost so far")).to_contain_text("for disks")

    bus.kill("provisioner")
    page.go_back()
    expect(page.get_by_role("log")).to_contain_text("working")
    bus.start("provisioner")
    jobs.cancel(job)
    until(lambda: (ended := jobs.job(job))["ended_at"] and not ended["cleaning_up"])
    total = bus.client.costs.report(where={"job": f"{job}"}).total
    assert total > 10 * jobs.job(job)["cost"], "Most of it is for disks, which only the ledger has."
    cost = re.compile(rf"^\$({total:.2f}|{total:.3f})$")
    expect(page.get_by_role("group", name="Cost", exact=True).locator("strong")).to_have_text(cost)
    page.go_back()
    expect(row.get_by_role("cell").last).to_have_text(cost)
