"""Stored secrets, and the rotation of a key that is in the home."""

import json
import zipfile
from contextlib import suppress

import pytest

from skybus import AccessError, InvalidRequestError, NotFoundError, Task
from tests.system.deployment import wait_for_file
from tests.waiting import until


@pytest.fixture(autouse=True)
def _no_secret_is_left(bus):
    yield
    bus.sql("DELETE FROM gateway.stored_secrets")


def listed(user):
    return [f"{each.scope}.{each.name}" for each in user.client.secrets.list()]


def test_who_may_set_see_and_use_each_scope(bus):
    ann, bob = bus.user("ann"), bus.user("bob")
    viewer, outsider = bus.user("vic", "viewer"), bus.user("out", workspaces=["other"])
    bus.client.secrets.set("global.G", "for everyone")
    ann.client.secrets.set("P", "for ann")
    ann.client.secrets.set("W", "for default", scope="workspace")

    assert listed(ann) == ["global.G", "personal.P", "workspace.W"]
    assert listed(bob) == listed(viewer) == listed(bus) == ["global.G", "workspace.W"]
    assert listed(outsider) == ["global.G"]
    assert ann.http.get("/v1/secrets?limit=1&after=global.G").json()["next"] == "personal.P"
    assert "for " not in ann.http.get("/v1/secrets").text
    for user, name in (ann, "global.G"), (bob, "workspace.W"), (viewer, "V"):
        with pytest.raises(AccessError):
            user.client.secrets.set(name, "not theirs")
        with pytest.raises(AccessError):
            user.client.secrets.delete(name)
    with pytest.raises(NotFoundError):
        bus.client.secrets.delete("P")
    for user, name in (bob, "P"), (bus, "personal.P"), (outsider, "W"):
        with pytest.raises(InvalidRequestError, match=f"No secret is stored as {name}"):
            user.client.launch(Task.from_yaml(f"secrets: [secrets:{name}]"), "never")

    for value, status in ("", 400), ("a\0b", 400), ("\ud800", 400), ("é" * 32769, 413):
        body = {"content": json.dumps({"value": value})}
        headers = {"Content-Type": "application/json"}
        assert ann.http.put("/v1/secrets/personal/X", headers=headers, **body).status_code == status
    assert bus.client.secrets.delete("workspace.W").set_by == "ann"
    assert listed(bus.user("ann")) == ["global.G"]  # Another, with the name of one who has left.


def test_jobs_get_the_value_of_their_submission_through_a_rotation_and_it_is_nowhere_else(
    bus, tmp_path
):
    first, second, netrc = "swordfish-0123-one", "swordfish-0123-two", "login me\nkey tuna-4567\n"
    skybus = bus.shell(tmp_path)
    said = [skybus("secrets", "set", "KEY", stdin=f"{first}\n").out]
    bus.client.secrets.set("workspace.netrc", netrc)
    text = f"""
secrets: {{KEY: null}}
managed_secrets: [netrc: {{mount_path: ~/.netrc}}]
resources: {{gpus: "H100:4"}}
run: |
  echo "sees $KEY"; cat ~/.netrc; {wait_for_file(tmp_path / "go")}
  echo -n $KEY | cat - ~/.netrc >{tmp_path}/$SKYBUS_INTERNAL_JOB_ID
"""
    running = bus.launch("keyed", text)
    queued = bus.client.exec(Task.from_yaml(text), "keyed").jobs[0]
    until(lambda: b"sees" in bus.output(running))
    bus.client.secrets.set("KEY", second)

    def repeat():
        headers = {"Idempotency-Key": tmp_path.name}
        return bus.http.delete("/v1/clusters/keyed/autostop", headers=headers).json()["id"]

    request_id = repeat()
    host_key = bus.http.get("/v1/ssh/host-key").json()
    old_key = bus.home.secret_key_file.read_text()
    rotated = skybus("admin", "rotate-key").out
    assert "secret.key.old may go now" in rotated
    assert bus.home.secret_key_file.read_text() != old_key
    bus.home.old_secret_keys_file.unlink()
    bus.kill("gateway")
    bus.start("gateway")
    assert bus.http.get("/v1/ssh/host-key").json() == host_key
    assert repeat() == request_id

    later = bus.client.exec(Task.from_yaml(text), "keyed").jobs[0]
    (tmp_path / "go").touch()
    for job, value in (running, first), (queued, first), (later, second):
        assert bus.finish(job)[1] == b"sees ***\n***\n"
        assert (tmp_path / str(job.id)).read_text() == value + netrc

    bus.client.diagnostics.debug_dump(tmp_path / "bundle.zip")
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        contents = [bundle.read(name) for name in bundle.namelist()]
    audit = bus.http.get("/v1/audit").text
    assert "/v1/secrets/personal/KEY" in audit
    contents += [text.encode() for text in (*said, rotated, audit)]
    # Tables, write-ahead log, streams, stored output, every process's log, and the node's disk.
    contents += _files_under(bus.folder)
    assert not [each for each in contents if b"swordfish-0123-" in each or b"tuna-4567" in each]


def _files_under(folder):
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                yield path.read_bytes()
