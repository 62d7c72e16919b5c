"""The list of 100,000 managed jobs, 50 to a page: by the API, the command and Chromium.

Three jobs run on `sim`. The rows of two are copied under other names and owners, and the table is
vacuumed. Each answer is checked: 21 runs, or 7 in Chromium, whose times are by the page's own
clock until the rows are drawn. The rows' costs come afterwards, and are not in these times.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Page

from benchmarks.harness.calling import Caller, bearer
from benchmarks.harness.figures import Failed, Figure, Skipped, milliseconds
from benchmarks.harness.server import SIM, running
from skybus import Task
from tests.console.browsing import CHROMIUM, Visitor, chromium

PAGE = 50
_ORIGINALS = (
    "name: needle\nresources: {infra: sim, gpus: 'H100:64'}\nrun: 'true'",
    "name: broken\nresources: {infra: sim}\nrun: exit 1",
    "name: finished\nresources: {infra: sim, use_spot: true}\nrun: 'true'",
)
# Every 20th is a copy of the failed job, and the rest of the one that succeeded.
_MULTIPLY = """
    INSERT INTO jobs.managed_jobs
    SELECT copy.* FROM generate_series(4, $1::int) AS n
    JOIN jobs.managed_jobs AS job ON id = CASE n % 20 WHEN 0 THEN 2 ELSE 3 END,
    LATERAL jsonb_build_object(
        'uid', md5(n::text), 'id', n, 'owner', 'team-' || n % 7,
        'name', (ARRAY['finetune', 'evaluate', 'embed'])[1 + n % 3]
            || '-run-' || left(md5(n::text), 8)
    ) AS own,
    LATERAL jsonb_populate_record(job, own || jsonb_build_object(
        'folded_name', own -> 'name', 'published', published || own
    )) AS copy
    ORDER BY n
"""
# Each with the number of jobs that it must return.
_PAGES: dict[str, tuple[dict[str, str | int], int]] = {
    "the first page": ({}, PAGE),
    "the last page": ({"after": PAGE + 1}, PAGE),
    "a search that many match": ({"search": "EVAL"}, PAGE),
    "a search for the oldest job": ({"search": "needle"}, 1),
    "a search that none match": ({"search": "absent"}, 0),
    "a status that one has": ({"status": "FAILED_PRECHECKS"}, 1),
    "an owner, a status and a search": (
        {"owner": "team-3", "status": "SUCCEEDED", "search": "z"},
        0,
    ),
    "a place that none ran in": ({"infra": "aws"}, 0),
    "failures since a time, of which there are none": (
        {"status": "FAILED", "ended_after": "2100-01-01T00:00:00Z"},
        0,
    ),
    "a parent with no runs": ({"parent": 1}, 0),
}

# By the page's own clock: from a press, a typed word or else the navigation, until the frame
# after the one in which that job heads the list.
_UNTIL_SHOWN = """async ([id, action]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const began = action ? performance.now() : 0;
    const before = document.querySelector("tbody")?.textContent;
    if (action) {
        const buttons = [...document.querySelectorAll("main button")];
        const button = buttons.find((each) => each.textContent.startsWith(action));
        const search = document.querySelector("main input[type=search]");
        if (button) button.click();
        else Object.assign(search, { value: action }).dispatchEvent(new InputEvent("input"));
    }
    const isNew = () => !action || document.querySelector("tbody")?.textContent !== before;
    while (!(document.querySelector("tbody td")?.textContent === id && isNew())) {
        if (performance.now() - began > 30000) throw new Error(`Job ${id} never came first.`);
        await frame();
    }
    await frame();
    return performance.now() - began;
}"""


def time_api(caller: Caller, stored: int, runs: int) -> Iterator[Figure]:
    def call(path: str, query: dict[str, str | int], expected: int) -> None:
        answer = json.loads(caller.call("GET", f"{path}?all_users=true&{urlencode(query)}"))
        count = answer["total"] if "total" in answer else len(answer["items"])
        if count != expected:
            raise Failed(f"{path} with {query} gave {count} jobs, and not {expected}.")

    calls = {
        name: ("/v1/jobs", {"limit": PAGE} | query, count)
        for name, (query, count) in _PAGES.items()
    }
    calls["counts by status"] = "/v1/jobs/summary", {}, stored
    calls["counts of a search"] = "/v1/jobs/summary", {"search": "-run-"}, stored - len(_ORIGINALS)
    for name, arguments in calls.items():
        times = milliseconds(partial(call, *arguments), runs)
        yield Figure(f"{stored:,} jobs: {name}", times, "ms", at_most=100)


def time_pages(page: Page, stored: int, runs: int) -> Iterator[Figure]:
    def shown(first_id: int, action: str = "") -> float:
        return float(page.evaluate(_UNTIL_SHOWN, [str(first_id), action]))

    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(runs):
        page.goto("/jobs", wait_until="commit")
        times["the list, from opening it"].append(shown(stored))
        times["the next page"].append(shown(stored - PAGE, "Next"))
        times["a filter"].append(shown(stored, "Failed"))
        times["a search, with the pause in typing"].append(shown(1, "needle"))
    for name, values in times.items():
        yield Figure(f"In Chromium: {name}", values, "ms")


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    stored, runs = (1000, 3) if quick else (100_000, 21)
    with running(folder, SIM) as server:
        jobs = server.client.jobs
        for text in _ORIGINALS:
            jobs.wait(jobs.launch(Task.from_yaml(text)).managed_job.id)
        server.sql(_MULTIPLY, stored)
        server.sql("VACUUM ANALYZE jobs.managed_jobs")  # Autovacuum does this as jobs pile up.
        with closing(Caller(server.endpoint, bearer(server.token))) as caller:
            yield from time_api(caller, stored, runs)
        times = milliseconds(lambda: server.skybus.run("jobs", "queue", "-u"), runs)
        yield Figure("The whole `jobs queue` command", times, "ms")
        if not CHROMIUM:
            raise Skipped("The pages need `chromium` on PATH.")
        with chromium() as browser:
            page = Visitor(browser, server.endpoint, server.token).page
            yield from time_pages(page, stored, runs // 3)
