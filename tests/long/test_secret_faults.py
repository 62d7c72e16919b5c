"""Stored secrets in long-lived work, rotation with replicas, and a job's endpoint under faults."""

import asyncio
import os
import signal

import asyncpg
import httpx
import pytest
import yaml

from skybus import SkybusError
from skybus_gateway.vault.keys import Key
from tests.system.job_access import AsJob, await_revoked, telling
from tests.system.managing import SPOT
from tests.waiting import LIMIT_SECONDS, until


@pytest.fixture(autouse=True)
def _no_secret_is_left(bus):
    yield
    bus.sql("DELETE FROM gateway.stored_secrets")


def test_the_endpoint_outlives_every_process_and_the_next_attempt_has_a_new_token(
    jobs, bus, tmp_path
):
    bus.client.secrets.set("KEY", "as submitted")
    run = f"echo -n $KEY >{tmp_path}/key; {telling(tmp_path, '$SKYBUS_ATTEMPT')}"
    keys = {"api_server_access": True, "secrets": {"KEY": None}, "run": run}
    managed = jobs.launch(SPOT + yaml.safe_dump(keys))
    job = AsJob(tmp_path / "1")
    assert job.status() == 200

    [home] = bus.node_homes()
    bus.kill("provisioner")  # Which also cuts the link.
    os.kill(int((home / ".skybus-agent/agent.pid").read_text()), signal.SIGKILL)
    bus.start("provisioner")
    until(lambda: job.status() == 200)

    bus.kill("gateway")
    away = job.call("GET", "/v1/clusters")
    assert (away.status_code, away.json()["code"]) == (503, "unavailable")
    bus.start("gateway")
    assert job.status() == 200

    bus.client.secrets.delete("KEY")
    (tmp_path / "key").unlink()
    jobs.preempt()
    recovered = AsJob(tmp_path / "2")
    assert (recovered.status(), recovered.status(token=job.token)) == (200, 401)
    assert (tmp_path / "key").read_text() == "as submitted"
    await_revoked(bus, job.token)
    (tmp_path / "go").touch()
    assert jobs.finish(managed)["status"] == "SUCCEEDED"
    await_revoked(bus, recovered.token)


def test_a_pool_and_a_service_take_a_new_value_when_they_are_updated(serve, jobs, bus, tmp_path):
    bus.client.secrets.set("workspace.KEY", "value-one")
    pool = f"{SPOT}secrets: {{KEY: null}}\nsetup: echo $KEY | tee -a {tmp_path}/setups"
    service = {"secrets": {"KEY": None}, "service": {"bearer_token": "$KEY"}}
    jobs.apply("keyed", pool)
    url = serve.up("keyed", **service)

    def status_with(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(url, headers=headers, trust_env=False, timeout=LIMIT_SECONDS).status_code

    until(lambda: jobs.workers("keyed") == {1: "READY"} and status_with("value-one") == 200)
    bus.client.secrets.rotate_key()
    jobs.apply("keyed", pool)  # Neither that nor a repeat is a change.
    bus.client.secrets.set("workspace.KEY", "value-two")
    seated = jobs.launch(f"secrets: {{KEY: null}}\nrun: echo $KEY >{tmp_path}/job", pool="keyed")
    assert jobs.finish(seated)["status"] == "SUCCEEDED"
    assert (tmp_path / "job").read_text() == "value-two\n"
    assert (jobs.workers("keyed"), status_with("value-two")) == ({1: "READY"}, 401)

    jobs.apply("keyed", pool)
    serve.update("keyed", **service)
    until(lambda: jobs.workers("keyed") == {2: "READY"} and status_with("value-two") == 200)
    assert (tmp_path / "setups").read_text() == "value-one\nvalue-two\n"
    assert jobs.call("GET", "/pools/keyed/logs") == "***\n"
    serve.call("DELETE", "/services/keyed", wait=60)


def test_replicas_rotate_through_a_kill_and_a_wrong_key_is_named(bus, tmp_path, monkeypatch):
    old, new = bus.home.secret_key_file.read_text().strip(), "a-new-key-" * 4
    old_id, new_id = Key.of(old).id, Key.of(new).id

    def restart(name, beside=(), **keys):
        if name in bus.processes:
            bus.kill(name)
        with monkeypatch.context() as patch:
            patch.setattr(bus, "_extra", bus._extra | keys)
            bus.spawn(name, [*beside, "gateway"])

    def keys_of_secrets():
        return {row["key_id"] for row in bus.sql("SELECT key_id FROM gateway.stored_secrets")}

    async def kill_it_half_way():
        """It skips a row that is locked, so it cannot end."""
        holder = await asyncpg.connect(bus.backends.admin_database_url)
        async with holder.transaction():
            await holder.execute("SELECT FROM gateway.stored_secrets WHERE name = 'B' FOR UPDATE")
            with pytest.raises(httpx.TimeoutException):
                bus.http.post("/v1/admin/rotate-key", timeout=0.1)
            await asyncio.to_thread(until, lambda: keys_of_secrets() == {old_id, new_id})
            bus.kill("gateway")
        await holder.close()

    both = {"SKYBUS_SECRET_KEY": new, "SKYBUS_OLD_SECRET_KEYS": old}
    restart("second", SKYBUS_SECRET_KEY=old)
    restart("gateway", **both)
    bus.start("gateway", "second")
    for name in "AB":
        bus.client.secrets.set(name, f"value of {name}")
    assert keys_of_secrets() == {old_id}  # Which the other replica can read.
    with pytest.raises(SkybusError, match=f"Gateway second still has key {old_id}"):
        bus.client.secrets.rotate_key()

    restart("second", **both)
    bus.start("second")
    asyncio.run(kill_it_half_way())
    restart("early", ["log-aggregator"], SKYBUS_SECRET_KEY=new)
    assert bus.processes["early"].wait(LIMIT_SECONDS) == 1
    last_words = (bus.folder / "early.log").read_text().splitlines()[-1]
    assert f"gateway: Wrong secret key: the database needs key {old_id}" in last_words

    done = bus.http.post(f"{bus.url('second')}/v1/admin/rotate-key").json()
    assert (done["key"], done["old_keys"], done["is_new"]) == (new_id, [old_id], False)
    bus.home.secret_key_file.write_text(new)
    bus.home.old_secret_keys_file.unlink(missing_ok=True)
    bus.kill("second")
    restart("gateway")
    bus.finish(bus.launch("a", f"secrets: {{A: null, B: null}}\nrun: echo $A$B >{tmp_path}/seen"))
    assert (tmp_path / "seen").read_text() == "value of Avalue of B\n"

    bus.home.secret_key_file.write_text("the last one is lost")
    restart("gateway", SKYBUS_LOST_SECRET_KEY=new_id)
    assert [each.is_lost for each in bus.client.secrets.list()] == [True, True]
    with pytest.raises(SkybusError, match=r"personal\.A was lost with its key"):
        bus.launch("a", "secrets: {A: null}\nrun: 'true'")
    bus.client.secrets.set("A", "set again")
    assert [each.is_lost for each in bus.client.secrets.list()] == [False, True]
