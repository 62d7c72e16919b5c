"""What lists and records hold of a job, and what they leave out."""

import json
from math import inf

from skybus import Task


def records_of(bus, cluster):
    """All that the server shows of a cluster and its jobs, but for their logs."""
    lists = "clusters", f"clusters/{cluster}/jobs", "jobs", "jobs/latest/tasks", "requests", "audit"
    shown = [bus.http.get(f"/v1/{path}").raise_for_status().text for path in lists]
    return [*shown, *(message.data.decode() for message in bus.stream("SKYBUS_EVENTS"))]


def test_no_list_event_or_log_of_ours_holds_a_variables_value_or_a_jobs_output(bus, jobs, skybus):
    run = "[ $FLAG = swordfish-1 ] && [ $INLINE = swordfish-2 ] && echo output-$((6 * 7))"
    flags = "--env", "FLAG=swordfish-1", f"INLINE=swordfish-2; {run}"
    told = [skybus("launch", "-c", "careless", *flags), skybus("jobs", "launch", *flags)]
    assert all("output-42" in each.out for each in told)
    by_query = {"cluster": "careless", "env": "FLAG=swordfish-3", "wait": 60}
    bus.http.post("/v1/clusters", params=by_query, content="run: ls").raise_for_status()

    texts = [*records_of(bus, "careless"), *(each.err for each in told)]
    bus.client.down("careless")
    texts += [log.read_text() for log in bus.folder.glob("*.log")]
    assert [text for text in texts if "swordfish-" in text or "output-42" in text] == []


def test_a_new_user_only_reads_and_one_who_is_made_so_still_sees_their_work(bus):
    added = bus.http.post("/v1/users", json={"name": "newcomer"}).raise_for_status().json()
    assert added["role"] == "viewer"
    ann = bus.user("ann").client
    job = ann.launch(Task.from_command("echo hers"), "anns").job
    bus.client.users.set_role("ann", "viewer")
    assert ann.info().role == "viewer"
    assert b"".join(ann.logs("anns", job.id)) == b"hers\n"
    assert [each.name for each in ann.status()] == ["anns"]
    assert [each.uid for each in ann.queue("anns")] == [job.uid]


def test_every_list_that_grows_with_use_is_paged_within_a_limit(bus):
    document, unpaged = bus.http.get("/openapi.json").json(), set()
    for path, operations in document["paths"].items():
        read = operations.get("get", {})
        if "/schemas/Page_" in json.dumps(read.get("responses", {}).get("200")):
            options = {each["name"]: each["schema"] for each in read.get("parameters", [])}
            if "after" not in options or options["limit"].get("maximum", inf) > 1000:
                unpaged.add(path.rpartition("/")[2])
    assert unpaged == {"endpoints", "gpus", "catalog", "providers"}


def test_strays_come_in_pages_that_hold_only_what_the_caller_may_see(bus):
    bus.sql("""
        INSERT INTO provisioner.strays
            (cloud, key, owner, workspace, region, instance_id, account,
            found_at, removed_at, remove_now)
        SELECT 'sim', 'k:' || n, 'ann', CASE WHEN n % 50 = 0 THEN 'default' ELSE 'unknown' END,
            CASE WHEN n <= 3 THEN 'west' ELSE 'east' END, n::text, '',
            now() - n / 7 * interval '1.000001 s', now(), false
        FROM generate_series(1, 250) AS n
    """)
    every = bus.client.strays.list(removed=True)
    assert sorted(int(stray.instance_id) for stray in every) == list(range(1, 251))
    assert [each.found_at for each in every] == sorted((s.found_at for s in every), reverse=True)

    def page(http, **query):
        found = http.get("/v1/strays", params={"removed": True, **query}).raise_for_status().json()
        return [int(stray["instance_id"]) for stray in found["items"]], found["next"]

    viewer = bus.user("vera", role="viewer").http
    first, after = page(viewer, limit=3)
    assert (first, page(viewer, limit=2, after=after)) == ([50, 100, 150], ([200, 250], None))
    assert page(bus.http, infra="sim/west") == ([3, 2, 1], None)
    assert bus.http.get("/v1/strays", params={"after": "soon"}).json()["code"] == "invalid"
