"""Sources that are uploaded, and URLs that are copied."""

import pytest

from skybus import Task
from tests.long.buckets.steps import SIM, failure, listed, printed, task, write
from tests.system.managing import Managing
from tests.waiting import until


def test_a_source_is_uploaded_once_copied_and_deleted_on_request(bus, weed, skybus, name):
    odd = "it's a $file é.txt"
    write({"data/a": "1", f"data/deep/{odd}": "2", "data/empty": "", "data/b": "3"})
    write({"data/.skyignore": "*.tmp\n", "data/left.tmp": ""})
    mount = {"name": f"{name}/v1", "source": "data", "mode": "COPY"}
    write({"task.yaml": task({"~/in": mount}, "cat ~/in/a ~/in/deep/* ~/in/b")})
    first = skybus("launch", "-c", "c", "task.yaml")
    assert first.out.endswith("123")
    assert f"Made the bucket s3://{name}" in first.err
    stored = {"v1/a": b"1", f"v1/deep/{odd}": b"2", "v1/empty": b"", "v1/b": b"3"}
    assert weed.contents(name) == stored | {"v1/.skyignore": b"*.tmp\n"}

    write({"data/a": "44"})
    weed.s3.put_object(Bucket=name, Key="v1/b", Body=b"changed behind our back")
    again = skybus("launch", "-c", "d", "task.yaml")
    assert again.out.endswith("4423")
    assert f"Uploaded 2 files, 3 B to s3://{name}/v1; 3 unchanged" in again.err

    [row] = [each for each in skybus.json("storage", "ls") if each["name"] == name]
    assert (row["ours"], row["used_by"]) == (True, ["cluster c", "cluster d"])
    assert "in use by cluster c, cluster d" in skybus("storage", "delete", name, "-y", code=1).err
    bus.down_all()
    until(lambda: not listed(bus, name).used_by)
    assert "-y" in skybus("storage", "delete", name, code=1).err
    assert name in weed.names()
    skybus("storage", "delete", name, "-y")
    assert name not in weed.names()
    verbs = [e["type"].split(".")[-1] for e in bus.events("bucket") if e["data"]["name"] == name]
    assert verbs == ["creating", "ready", "deleting", "deleted"]


def test_a_url_is_copied_as_a_folder_or_one_file(bus, weed):
    bucket = weed.new_bucket({"set/a": b"1", "set/in/b": b"2", "set-2/c": b"no", "one.txt": b"3"})
    copies = {"~/set": f"s3://{bucket}/set/", "here/1.txt": f"s3://{bucket}/one.txt"}
    job = bus.launch("c", task(copies, "find ~/set -type f | wc -l; cat ~/set/a ~/set/*/b here/*"))
    assert printed(bus, job) == ["2", "123"]
    missing = bus.launch("c", task({"~/typo": f"s3://{bucket}/sett"}))
    assert f"there is nothing at s3://{bucket}/sett" in failure(bus, missing)


def test_each_task_finds_its_own_source(bus, name):
    write({"one/word": "first", "two/word": "second"})
    mounts = ({"name": name, "source": each, "mode": "COPY"} for each in ("one", "two", "one"))
    text = "---\n".join(task({"~/d": each}, "echo found $(cat ~/d/word)") for each in mounts)
    job = bus.client.jobs.launch(Task.from_yaml(text)).managed_jobs[0].id
    assert Managing(bus).finish(job)["status"] == "SUCCEEDED"
    assert "found first" in Managing(bus).log(job, task=2)


def test_an_upload_goes_on_after_the_provisioner_is_killed(bus, weed, name):
    write({f"data/{number}": str(number) for number in range(600)})
    mount = {"name": name, "source": "data", "mode": "COPY"}
    text = task({"~/in": mount}, "ls ~/in | wc -l")
    request = bus.client.launch(Task.from_yaml(text), "c", wait=False)
    until(lambda: name in weed.names() and weed.s3.list_objects_v2(Bucket=name).get("Contents"))
    bus.kill("provisioner")
    bus.start("provisioner")
    assert printed(bus, bus.client.wait(request).job) == ["600"]
    assert listed(bus, name).ours


def test_a_plan_counts_what_a_bucket_holds(bus, weed, configure, skybus):
    configure(cloud="aws", region="us-east-1")
    bucket = weed.new_bucket({"set/a": bytes(4_000_000), "other": bytes(1_000_000)})
    write({"task.yaml": task({"/d": f"s3://{bucket}/set"}, resources=SIM, num_nodes=2)})
    [planned] = skybus.json("plan", "task.yaml")["tasks"]
    assert planned["choice"]["transfer_cost"] == pytest.approx(2 * 0.004 * 0.09, abs=1e-4)
