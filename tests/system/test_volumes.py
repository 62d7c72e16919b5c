"""Volumes as folders, on `local` and `sim`, through every service."""

from pathlib import Path

import pytest

from skybus import SkybusError, Task
from tests.system import serving
from tests.system.deployment import SERVICES
from tests.system.managing import Managing
from tests.waiting import until


@pytest.fixture
def volumes(bus):
    bus.configure(sim={"enabled": True})
    yield bus.client.volumes
    bus.start(*SERVICES)
    Managing(bus).cancel(all=True)
    bus.down_all()
    until(lambda: not any(each.used_by for each in bus.client.volumes.list()))
    for volume in bus.client.volumes.list():
        bus.client.volumes.delete(volume.name)
    assert not folders(bus)


def folders(bus):
    return [*bus.home.providers.glob("*-volumes/*"), *bus.home.providers.glob("*/volumes/*")]


def output_of(bus, cluster, text):
    job, output = bus.finish(bus.launch(cluster, text))
    assert job.status == "SUCCEEDED", (job, output)
    return output.decode()


def refusal(call, *arguments, **options):
    with pytest.raises(SkybusError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_a_volume_outlives_its_clusters_and_is_not_deleted_under_one(bus, volumes, tmp_path):
    skybus = bus.shell(tmp_path)
    (tmp_path / "volume.yaml").write_text("name: other\ninfra: sim/west/west-b\nsize: 5Gi\n")
    made = skybus.json("volumes", "apply", "volume.yaml", "-n", "data", "-y")
    assert [made[key] for key in ("name", "status", "size")] == ["data", "READY", 5]

    output_of(bus, "a", "volumes: {~/data: {name: data, sub_path: x/y}}\nrun: echo kept >~/data/f")
    assert bus.client.cluster("a").machine.zone == "west-b"  # Not the cheapest place.
    bus.client.stop("a")
    assert "in use by cluster a" in skybus("volume", "delete", "data", "-y", code=1).err
    assert "IN_USE  cluster a" in skybus("volumes", "ls").out
    bus.client.start("a")
    assert bus.finish(bus.submit("a", "cat ~/data/f"))[1] == b"kept\n"
    assert "not launched with this volume at ~/b" in refusal(
        bus.launch, "a", "volumes: {~/b: data}"
    )
    again = "volumes: {~/data: {name: data, sub_path: x/y, mode: %s}}\nrun: 'true'"
    assert "this volume at ~/data" in refusal(bus.client.exec, Task.from_yaml(again % "ro"), "a")
    assert not bus.client.exec(Task.from_yaml(again % "rw"), "a").warnings
    bus.client.down("a")

    (tmp_path / "alias").symlink_to(made["resource"])
    for path, cause in ("alias/x", "belongs to volume data"), ("no", f"no folder {tmp_path}/no"):
        terms = {"use_existing": True, "config": {"host_path": str(tmp_path / path)}}
        assert cause in refusal(volumes.apply, name="twin", infra="local", **terms)

    assert "on sim/west/west-b" in refusal(bus.launch, "b", "volumes: {~/d: data}", infra="local")
    assert output_of(bus, "b", "volumes: {~/d: data}\nrun: cat ~/d/x/y/f") == "kept\n"
    bus.client.down("b")
    assert "Add -y" in skybus("volumes", "delete", "data", code=1).err
    volumes.delete("data")
    assert not Path(made["resource"]).exists()
    assert "no volume named data" in refusal(bus.launch, "c", "volumes: {~/d: data}")

    def told():
        ours = [each for each in bus.events("volume") if each["data"]["id"] == made["id"]]
        verbs = [each["type"].removeprefix("skybus.volume.") for each in ours]
        return [verb for verb in verbs if verb != "changed"]

    until(lambda: "deleted" in told())
    assert told() == ["created", "ready", *["in_use", "ready"] * 2, "deleting", "deleted"]


def test_a_later_workdir_does_not_overwrite_a_volume(bus, volumes, tmp_path):
    output_of(bus, "a", "volumes: {~/sky_workdir: {size: 1}}\nrun: 'true'")
    task = Task.from_command("true", workdir=tmp_path)
    assert "where a volume is mounted" in refusal(bus.client.exec, task, "a")


def test_a_tasks_own_volumes_follow_its_failover_and_only_the_lasting_stay(bus, volumes):
    bus.configure(sim={"enabled": True, "capacity": {"east-a": 0}, "disk_price": 0.01})
    text = """
    resources: {infra: sim, volumes: [{path: ~/disk, disk_size: 1}]}
    volumes: {~/scratch: {size: 2}}
    file_mounts:
      ~/kept: {store: volume, name: lasting, persistent: true, config: {disk_size: 30}}
    run: touch ~/disk/a ~/scratch/b ~/kept/c
    """
    output_of(bus, "a", text)
    until(lambda: len(volumes.list()) == 3)
    found = {each.size: each for each in volumes.list()}
    assert {each.zone for each in found.values()} == {"east-b"}
    assert [found[size].cluster for size in (1, 2, 30)] == ["a", "a", None]
    assert [[p.name for p in Path(found[s].resource).iterdir()] for s in (1, 2, 30)] == [
        *map(list, "abc")
    ]
    assert "cluster a's own" in refusal(bus.launch, "b", f"volumes: {{~/x: {found[1].name}}}")
    bus.client.down("a")
    assert folders(bus) == [Path(found[30].resource)]
    assert [(each.name, each.hourly_price) for each in volumes.list()] == [("lasting", 0.3)]
    assert "would cost money" in refusal(
        volumes.apply, name="b", infra="sim", size=1, free_only=True
    )

    def open_bills():
        rows = bus.sql("SELECT volume FROM provisioner.usage WHERE ended_at IS NULL")
        return [row["volume"] for row in rows]

    assert open_bills() == ["lasting"]
    volumes.delete("lasting")
    assert open_bills() == []


def test_a_managed_job_recovers_beside_its_volume_while_another_waits_for_it(bus, volumes, jobs):
    volumes.apply(name="one", infra="sim/west", config={"access_mode": "ReadWriteOnce"})
    head = "resources: {use_spot: true}\nvolumes: {~/v: one}\n"
    first = jobs.launch(f"{head}run: cat ~/v/f || {{ echo half >~/v/f; echo set; sleep 600; }}")
    jobs.await_output(first, "set")
    second = jobs.launch(f"{head}run: cat ~/v/f")
    until(lambda: f"job {first} to let go" in str([each.reason for each in bus.client.status()]))
    assert f"in use by job {first}, job {second}." in refusal(volumes.delete, "one")
    assert f"job {first} has it" in refusal(bus.launch, "a", head)
    assert "2 nodes cannot share" in refusal(bus.launch, "a", head, num_nodes=2)
    jobs.preempt()
    ended = [jobs.finish(job) for job in (first, second)]
    assert [(job["status"], job["recoveries"]) for job in ended] == [
        ("SUCCEEDED", 1),
        ("SUCCEEDED", 0),
    ]
    assert all("half" in jobs.log(job) for job in (first, second))


def test_work_with_no_cluster_at_present_keeps_its_volume(bus, volumes, jobs, serve):
    volumes.apply(name="v", infra="local", config={"access_mode": "ReadWriteOnce"})
    idle = {"replica_policy": {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}}
    service = serving.task(service=idle, volumes={"~/v": "v"})
    serve.call("POST", "/services", {"task": service, "service": "s"}, wait=60)
    pool = "volumes: {~/v: v}\npool: {min_workers: 0, max_workers: %d}"
    jobs.apply("p", pool % 1)
    assert volumes.get("v").used_by == ["pool p", "service s"]
    assert "in use by pool p, service s." in refusal(volumes.delete, "v")
    assert "several workers cannot share" in jobs.refusal("/pools", task=pool % 2)
    assert "an old and a new replica" in serve.refusal("/services/s/update", task=service)

    volumes.apply(name="old", infra="local")
    service = serving.task(service=idle, volumes={"~/v": "old"})
    serve.call("POST", "/services", {"task": service, "service": "t"}, wait=60)
    serve.call("POST", "/services/t/update", {"task": serving.task(service=idle)}, wait=60)
    volumes.delete("old")
    assert "mounts volume old, which" in serve.refusal("/services/t/rollback", revision=1)


def test_an_adopted_folder_is_never_emptied_and_a_lost_one_is_not_replaced(bus, volumes, tmp_path):
    (theirs := tmp_path / "their $data").mkdir()
    (theirs / "f").write_text("theirs\n")
    terms = {"name": "old", "infra": "local", "use_existing": True}
    terms["config"] = {"host_path": str(theirs)}
    anna = bus.user("anna").client
    assert "may not set volumes." in refusal(anna.volumes.apply, **terms)
    misplaced = bus.http.post("/v1/plan/volumes", json={"name": "v", "infra": "sim/mars"})
    assert (misplaced.status_code, "no such region" in misplaced.text) == (400, True)
    volumes.apply(**terms)
    assert "differs in its cloud" in refusal(volumes.apply, name="old", infra="sim")
    assert "tester" in refusal(anna.volumes.delete, "old")
    assert bus.user("bert", workspaces=["other"]).client.volumes.list() == []
    job = anna.launch(Task.from_yaml("volumes: {~/v: old}\nrun: cat ~/v/f"), "a").jobs[0]
    assert bus.finish(job)[1] == b"theirs\n"

    theirs.rename(tmp_path / "moved")
    job, _ = bus.finish(bus.submit("a", "ls ~/v"))
    assert job.status != "SUCCEEDED"
    assert "the volume at ~/v cannot be mounted: this node has no folder" in job.reason
    assert "has been lost" in refusal(volumes.apply, **terms)
    assert "not ready" in refusal(bus.launch, "b", "volumes: {~/v: old}")
    (tmp_path / "moved").rename(theirs)
    volumes.apply(**terms)
    bus.client.down("a")
    volumes.delete("old")
    assert (theirs / "f").read_text() == "theirs\n"
