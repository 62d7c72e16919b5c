"""The filters of the five lists, and the counts of jobs."""

import pytest

from tests.system import serving
from tests.system.managing import SPOT, Managing
from tests.waiting import until

UNFIT = "resources: {infra: sim, gpus: 'H100:64'}\nrun: 'true'"
LISTS = "jobs", "jobs/summary", "clusters", "pools", "services", "volumes"


@pytest.fixture
def ann(bus, jobs):
    return bus.user("ann")


def names(found):
    return [each.name for each in found]


def test_jobs_are_found_by_name_id_status_owner_and_parent(bus, jobs, ann):
    def graph(name):
        return f"name: '{name}'\nexecution: serial\n---\n{UNFIT}\n---\n{UNFIT}"

    odd = jobs.launch(graph(r"Größe 100%_\ É"))
    plain = jobs.launch(graph("grosse 1000 e"))
    anns = Managing(ann).launch(f"name: Ann-Tune\n{UNFIT}")
    members = "".join(f"---\nname: {name}\nrun: sleep 600\n" for name in "ab")
    group = jobs.launch(f"name: team\nexecution: parallel\n{members}")
    child = jobs.launch(f"name: member\n{UNFIT}", job_group=group)
    for job in odd, plain, anns, child:
        jobs.finish(job)

    def ids(**filters):
        found = bus.client.jobs.queue(**filters)
        return [job.id for job in found if job.id >= odd]  # Earlier tests have left theirs.

    for search in "%", "0%_", "\\", " é ":
        assert ids(search=search) == [odd]
    assert ids(search="GRÖSSE") == [odd]
    assert ids(search="SSE 100") == [plain, odd]
    assert ids(search=f"#{group}") == [group]
    assert group in ids(search=str(group))
    assert ids(search="9" * 40) == ids(search="' OR 1=1 --") == ids(search="ann-t") == []
    assert ids(search="ann-t", all_users=True) == ids(owner="ann") == [anns]
    assert ids(owner="ann", statuses=["RUNNING"]) == []
    assert ids(statuses=["FAILED_PRECHECKS", "CANCELLED"]) == [child, plain, odd]
    assert ids(parent=group) == [child]
    assert ids(parent=odd) == ids(parent=2**31 - 1) == []
    ends = {job: bus.client.jobs.get(job).ended_at for job in (odd, plain, child)}
    last = max(ends, key=ends.get)
    assert ids(ended_after=ends[last]) == [last]

    first = jobs.call("GET", "/jobs", search="sse 100", limit=1)
    second = jobs.call("GET", "/jobs", search="sse 100", limit=1, after=first["next"])
    assert [page["items"][0]["id"] for page in (first, second)] == [plain, odd]
    assert second["next"] is None

    counted = bus.client.jobs.summary(search="sse 100")
    assert counted.total == counted.statuses["FAILED_PRECHECKS"] == 2
    assert counted.statuses["RUNNING"] == 0
    everyones = bus.client.jobs.summary(all_users=True)
    assert everyones.total == len(bus.client.jobs.queue(all_users=True, limit=None))
    assert jobs.call("GET", "/jobs/summary", workspace="other", search="sse 100")["total"] == 0


def test_clusters_pools_services_and_volumes_take_the_same_filters(bus, serve, jobs, ann):
    client, anns = bus.client, Managing(ann)
    bus.launch("Dev_box", infra="sim/west")
    anns.call("POST", "/clusters", {"task": "run: ''", "cluster": "dev-ann"}, wait=60)
    jobs.apply("Warm_up", f"{SPOT}pool: {{workers: 1}}")
    anns.apply("warm-idle", f"{SPOT}pool: {{workers: 0}}")
    jobs.call("POST", "/services", {"task": serving.task(), "service": "Chat_api"}, wait=60)
    client.volumes.apply(name="Data_a", infra="local")
    ann.client.volumes.apply(name="data-b", infra="local")
    client.stop("dev-ann")
    # A schedule holds a volume with no cluster, which only the job-controller knows.
    holder = jobs.launch("schedule: '0 0 1 1 *'\nvolumes: {~/d: data-b}\nrun: 'true'")
    until(lambda: names(client.pools.status(statuses=["READY"])) == ["Warm_up"])
    until(lambda: names(client.serve.status(statuses=["READY"])) == ["Chat_api"])

    assert names(client.status(search="V_")) == ["Dev_box"]
    assert names(client.status(search="dev-")) == []
    assert names(client.status(owner="ann")) == ["dev-ann"]
    assert names(client.status(all_users=True, statuses=["STOPPED", "INIT"])) == ["dev-ann"]
    assert names(client.status(all_users=True, infra="sim/west")) == ["Dev_box"]
    assert names(client.status(skip_managed=True)) == ["Dev_box"] != names(client.status())
    assert names(client.status(limit=2)) == names(client.status())[:2]
    assert names(client.pools.status(search="wARM_")) == ["Warm_up"]
    assert names(client.pools.status(owner="ann")) == ["warm-idle"]
    assert names(client.serve.status(search="chat_")) == ["Chat_api"]
    for only in {"search": "%"}, {"owner": "ann"}, {"statuses": ["FAILED"]}:
        assert client.serve.status(**only) == []
    assert names(client.volumes.list(search="data_")) == ["Data_a"]
    assert names(client.volumes.list(statuses=["READY"])) == ["Data_a"]
    assert names(client.volumes.list(statuses=["IN_USE"], owner="ann")) == ["data-b"]

    client.serve.down("Chat_api")
    jobs.cancel(holder)
    jobs.finish(holder)
    for name in "Dev_box", "dev-ann":
        client.down(name)
    for name in "Data_a", "data-b":
        client.volumes.delete(name)


def test_a_bad_filter_is_refused_by_name(bus):
    for path in LISTS:
        for option, value, cause in (
            ("search", "a\0b", "NUL"),
            ("search", "a" * 301, "at most 300"),
            ("owner", "\0", "NUL"),
            ("status", "NAPPING", "Input should be"),
        ):
            problem = bus.http.get(f"/v1/{path}", params={option: value}).json()
            assert (problem["status"], problem["detail"][: len(option)]) == (400, option)
            assert cause in problem["detail"]
    gone = bus.http.get("/v1/clusters", params={"status": "TERMINATED"}).json()
    assert "no longer listed" in gone["detail"]
