"""Who may use a bucket, and when one is deleted."""

import pytest

from skybus import SkybusError, Task
from tests.long.buckets.steps import SIM, failure, listed, printed, task, write
from tests.seaweed import SECRET
from tests.system.deployment import wait_for_file
from tests.system.forks import run_forked
from tests.system.managing import Managing
from tests.waiting import until


def test_only_a_bucket_that_we_made_is_ever_deleted(bus, weed, skybus, name):
    theirs, replaced = weed.new_bucket({"keep": b"1"}), f"b{name}"
    passing = {"mode": "COPY", "persistent": False}
    text = task({f"~/{each}": {"name": each, **passing} for each in (theirs, replaced, name)})
    printed(bus, bus.launch("c", text))
    weed.s3.delete_bucket(Bucket=replaced)
    weed.s3.create_bucket(Bucket=replaced)
    bus.client.stop("c")
    assert listed(bus, name).used_by == ["cluster c"]
    bus.client.down("c")
    until(lambda: not listed(bus, name) and not listed(bus, replaced).ours)
    assert "left as it is, since Skybus did not" in skybus("storage", "delete", theirs).out
    assert weed.names() & {theirs, replaced, name} == {theirs, replaced}
    assert weed.contents(theirs) == {"keep": b"1"}


def test_a_bucket_stays_for_whoever_else_needs_it(bus, weed, name, tmp_path):
    write({"a": "1"})
    passing = {"name": name, "source": "a", "mode": "COPY", "persistent": False}
    printed(bus, bus.launch("maker", task({"~/d": passing})))
    printed(bus, bus.launch("reader", task({"~/d": f"s3://{name}"})))
    bus.down_all()
    until(lambda: not listed(bus, name).used_by)
    assert listed(bus, name).persistent

    later = task({"~/d": {"name": name, "mode": "COPY"}})
    job = Managing(bus).launch(f"{task({}, wait_for_file(tmp_path / 'never'))}---\n{later}")
    with pytest.raises(SkybusError, match=f"in use by job {job}"):
        bus.client.storage.delete(name)


def test_a_bucket_that_cannot_be_had_rents_nothing(bus, weed, valve, configure, name):
    def refusal(mount):
        with pytest.raises(SkybusError) as error:
            bus.launch("c", task({"/data": mount}, resources=SIM))
        return str(error.value)

    weed.s3.create_bucket(Bucket=name)
    rented = len(bus.machines(ended=True))
    assert "file_mounts./data: There is no bucket s3://b-absent" in refusal("s3://b-absent")
    assert f"This workspace did not make s3://{name}" in refusal({"name": name})
    assert "The store gcs is not set up" in refusal({"name": name, "store": "gcs"})
    configure(patience=1, endpoint=valve.url)
    with valve.shut():
        assert "s3/lab" in refusal({"name": "b-unreachable"})
    assert len(bus.machines(ended=True)) == rented


def test_a_workspace_gets_no_other_s_bucket_and_no_lasting_keys(bus, configure, name):
    write({"secret": "ours"})
    text = task({"~/in": {"name": name, "source": "secret", "mode": "COPY"}}, "cat ~/in/secret")
    assert printed(bus, bus.launch("c", text)) == ["ours"]
    other = bus.user("olga", workspaces=["other"]).client
    job = other.launch(Task.from_yaml(task({"~/in": f"s3://{name}"})), "c").job
    assert b"ours" not in b"".join(other.logs("c", job.id))
    assert "did not make" in other.job("c", job.id).reason
    assert not other.storage.list()
    other.down("c")

    configure(temporary_credentials=False)
    text = text.replace(name, f"{name}/2")
    assert "storage.stores.s3/lab.lend_keys" in failure(bus, bus.launch("c", text))
    configure(temporary_credentials=False, lend_keys=True)
    assert printed(bus, bus.launch("c", text)) == ["ours"]


def test_a_node_s_own_identity_goes_first(bus, weed, configure):
    """It is in a file, since rclone would otherwise ask a metadata address."""

    def copy_as(key):
        profile = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {SECRET}\n"
        write({bus.node_home("c") / ".aws/credentials": profile})
        return bus.finish(bus.launch("c", task({f"~/{key}": f"s3://{bucket}"}, f"cat ~/{key}/a")))

    bucket = weed.new_bucket({"a": b"found"})
    bus.launch("c")
    configure(node_identity=["local"], buckets=[])  # So the server's keys are not for this bucket.
    assert copy_as("may-read")[1].endswith(b"\nfound")
    configure(node_identity=["local"])
    output = copy_as("may-not")[1]
    assert b"the node's own identity cannot read" in output
    assert output.endswith(b"\nfound")


def test_a_restore_deletes_no_bucket_that_has_since_been_told_to_last(bus, weed, name):
    def admin(*words, stdin=b""):
        code, out, said = run_forked(words, bus.environment("admin"), stdin)
        assert code == 0, said
        return out

    mount = {"name": name, "mode": "COPY"}
    printed(bus, bus.launch("c", task({"~/d": mount | {"persistent": False}})))
    backup = admin("backup", "-")
    printed(bus, bus.launch("c", task({"~/d": mount})))
    for each in list(bus.processes):
        bus.kill(each)
    until(lambda: not bus.sql("SELECT FROM pg_stat_activity WHERE usename ~ 'skybus_'"))
    admin("restore", "--replace", "-", stdin=backup)
    bus.start("gateway", "provisioner")
    bus.client.down("c")
    until(lambda: not listed(bus, name).used_by)
    assert listed(bus, name).persistent
    assert name in weed.names()
