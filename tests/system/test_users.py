"""Users, workspaces, tokens and the audit log."""

import json
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection

import httpx
import pytest

from skybus import (
    AccessError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    OverBudgetError,
    SkybusError,
    Task,
)
from tests.client.shell import Shell
from tests.system.deployment import TOKEN, wait_for_file
from tests.system.managing import Managing
from tests.waiting import until


def shell_of(bus, token, folder):
    shell = Shell(folder / token[-8:], folder)
    shell.env |= {"SKYBUS_ENDPOINT": bus.url("gateway"), "SKYBUS_TOKEN": token}
    return shell


def test_an_admin_sets_up_a_team_from_the_command_line(bus, tmp_path):
    admin, name = shell_of(bus, TOKEN, tmp_path), "dana@example.com"
    admin("workspace", "create", "vision")
    assert "role viewer, in vision" in admin("users", "add", name.title(), "-w", "vision").out
    dana = shell_of(bus, admin("tokens", "create", "--user", name).out.strip(), tmp_path)
    assert "skybus workspace use vision" in dana("queue", "any", code=1).err
    dana("workspace", "use", "vision")
    assert "needs the role user" in dana("launch", "-c", "hers", "true", code=1).err
    admin("users", "set", name, "--role", "user")
    assert dana("launch", "-c", "hers", "echo $SKYBUS_USER").out == f"{name}\n"
    info = dana.json("workspace", "info")
    assert (info["name"], info["members"], info["providers"]) == ("vision", [name], ["local"])
    assert "still has clusters" in admin("workspace", "delete", "vision", code=1).err
    assert "skybus status -u -w vision" in admin("users", "remove", name).err
    assert "was revoked" in dana("queue", "hers", code=1).err
    admin("down", "hers", "-w", "vision")
    admin("workspace", "delete", "vision")
    assert [each.name for each in bus.client.workspaces.list()] == ["default", "other"]
    hers = admin.json("audit", "--user", name.title())
    assert [(e["operation"], e["status"] == 403) for e in hers] == [
        *[("launch", False), ("launch", True), ("list_jobs", True)]
    ]
    assert hers[0]["details"]["name"] == "hers"
    assert next(bus.client.audit.entries(workspace="vision")).operation == "delete_workspace"


def test_a_workspace_that_left_config_yaml_comes_back_whole(bus):
    bus.configure(workspaces={"moved": {}})
    ann = bus.user("ann", workspaces=["moved"])
    ann.client.secrets.set("KEY", "the value", scope="workspace")
    bus.configure()
    with pytest.raises(AccessError, match="there is none"):
        ann.client.secrets.list()
    assert bus.client.workspaces.create("moved").members == ["ann"]
    assert [secret.name for secret in ann.client.secrets.list(scope="workspace")] == ["KEY"]
    bus.client.workspaces.delete("moved")
    assert bus.client.workspaces.create("moved").members == []
    assert not bus.caller("tester", TOKEN, "moved").client.secrets.list(scope="workspace")
    bus.client.workspaces.delete("moved")


def test_no_gateway_starts_with_a_users_name_for_its_administrator(bus):
    bus.user("ann", role="viewer")
    bus.spawn("namesake", ["gateway"], SKYBUS_ADMIN_USER="Ann")
    until(lambda: bus.processes["namesake"].poll() == 1)
    assert "Set SKYBUS_ADMIN_USER to another" in (bus.folder / "namesake.log").read_text()


def test_a_removed_user_comes_back_only_by_an_admins_word_and_with_no_old_rights(bus):
    users, old = bus.client.users, bus.user("rae", role="admin", workspaces=["other"])
    with pytest.raises(ConflictError, match="already a user rae"):
        users.add("Rae")
    assert users.remove("rae") == users.remove("rae")
    assert "rae" not in [user.name for user in users.list()]
    assert "rae" in [user.name for user in users.list(removed=True)]
    with pytest.raises(NotFoundError, match="was removed"):
        bus.client.tokens.create(user="rae")
    back = users.add("rae", service_account=True)
    assert (back.kind, back.role, back.workspaces) == ("service", "viewer", ["default"])
    assert old.http.get("/v1/info").status_code == 401
    for name in "tester", "skybus":
        with pytest.raises(ConflictError, match="the server's own"):
            users.add(name)
    with pytest.raises(ConflictError, match="built-in"):
        users.set_role("tester", "viewer")
    with pytest.raises(NotFoundError, match="no workspace 'typo'"):
        users.add("sam", workspaces=["typo"])


def test_tokens_are_hashed_expire_and_follow_their_user(bus):
    ann, bob = bus.user("ann"), bus.user("bob")
    made = ann.client.tokens.create("deploys")
    script = bus.caller("ann", made.token)
    assert (script.client.info().user, (made.expires_at - made.created_at).days) in {
        *[("ann", 89), ("ann", 90)]
    }
    assert [t.last_used_at is not None for t in ann.client.tokens.list()] == [True, True]
    secret = made.token.rpartition("_")[2]
    stored = str(bus.sql("SELECT t::text FROM gateway.tokens t")) + repr(made)
    stored += str(bus.sql("SELECT a::text FROM gateway.audit a"))
    assert made.id in stored
    assert secret not in stored + (bus.folder / "gateway.log").read_text()

    bus.client.workspaces.remove_member("default", "ann")
    assert script.http.get("/v1/clusters").status_code == 403
    bus.client.workspaces.add_member("default", "ann")
    assert script.http.get("/v1/clusters").status_code == 200

    with pytest.raises(NotFoundError):
        bob.client.tokens.revoke(made.id)
    for call in bob.client.tokens.create, bob.client.tokens.list, bob.client.tokens.revoke_all:
        with pytest.raises(AccessError):
            call(user="ann")
    for terms in {"role": "admin"}, {"workspace": "other"}, {"days": 366}:
        with pytest.raises(InvalidRequestError):
            ann.client.tokens.create(**terms)

    weak = ann.client.tokens.create(role="viewer")
    reader = bus.caller("ann", weak.token).client
    for call in reader.tokens.create, lambda: reader.tokens.revoke(made.id):
        with pytest.raises(AccessError, match="cannot manage tokens"):
            call()
    assert reader.tokens.revoke(weak.id).revoked_at

    brief = ann.client.tokens.create(days=0.2 / 86_400)
    until(lambda: datetime.now(UTC) > brief.expires_at)
    with pytest.raises(AccessError, match="expired"):
        bus.caller("ann", brief.token).client.info()


def test_streams_tunnels_and_uploads_end_with_the_rights_that_opened_them(bus):
    ann, viewer = bus.user("ann"), bus.user("vic", role="viewer")
    adam = bus.user("adam", role="admin")
    ann.client.launch(Task.from_command("echo begun; sleep 600"), "anns")
    logs = "/v1/clusters/anns/jobs/1/logs?follow=true"

    def endless_upload():
        yield f"{'0' * 64} 1000000\n".encode()
        until(lambda: next(bus.client.audit.entries(user="ann")).operation == "upload")
        bus.client.users.set_role("ann", "viewer")
        bus.client.users.set_role("adam", "user")
        bus.client.tokens.revoke_all("vic")
        until(lambda: next(bus.client.audit.entries(user="ann", operation="upload")).status)

    with (
        viewer.http.stream("GET", logs) as followed,
        ann.client.tunnel("anns", command="echo in; sleep 600") as tunnel,
        adam.client.tunnel("anns", command="sleep 600") as adams_tunnel,
    ):
        output = followed.iter_bytes()
        assert (next(output), tunnel.recv()) == (b"begun\n", b"in\n")
        with pytest.raises((httpx.TransportError, httpx.HTTPStatusError)):
            ann.http.post("/v1/uploads", content=endless_upload()).raise_for_status()
        with pytest.raises(SkybusError, match="needs the role user"):
            tunnel.recv()
        with pytest.raises(SkybusError, match="only its owner or an admin"):
            adams_tunnel.recv()
        with pytest.raises(httpx.RemoteProtocolError):
            next(output)
    assert next(bus.client.audit.entries(user="ann", operation="upload")).status == 403
    assert ann.client.job("anns", 1).status == "RUNNING"


def test_a_call_is_audited_before_it_acts_and_without_its_secrets(bus):
    ann = bus.user("ann")
    earlier = len(ann.client.requests())  # A name that is used again keeps its history.
    bus.kill("provisioner")
    task = {"task": "run: 'true'\nsecrets: {KEY: hunter2-hunter2}", "cluster": "anns"}
    headers = {"Authorization": f"Bearer {ann.token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(bus.url("gateway").removeprefix("http://"))) as unanswered:
        unanswered.request("POST", "/v1/clusters?wait=60", json.dumps(task), headers)
        until(lambda: len(ann.client.requests()) > earlier)
        bus.kill("gateway")
    bus.start("gateway", "provisioner")
    entry = next(bus.client.audit.entries(user="ann", since="10m"))
    assert (entry.operation, entry.status, entry.address) == ("launch", None, "127.0.0.1")
    assert entry.token_id == ann.client.tokens.list()[0].id
    bus.client.wait(ann.client.requests()[0])

    httpx.delete(f"{bus.url('gateway')}/v1/clusters/a%00b?token=hunter2", trust_env=False)
    until(lambda: next(bus.client.audit.entries(refused=True)).path == "/v1/clusters/a?b")
    assert "hunter2" not in json.dumps(bus.http.get("/v1/audit").json())


def test_a_users_budget_binds_that_user_alone(bus):
    ann, bob = bus.user("ann"), bus.user("bob")
    with pytest.raises(NotFoundError, match="no user anne"):
        bus.client.budgets.set("anns", user="anne", gpus=0)
    bus.client.budgets.set("anns", user="Ann", gpus=0)
    task = Task.from_command("true", gpus="H100:1")
    try:
        with pytest.raises(OverBudgetError):
            ann.client.launch(task, "anns")
        assert bob.client.launch(task, "bobs").cluster.status == "UP"
        assert (len(ann.client.budgets.list()), bob.client.budgets.list()) == (1, [])
    finally:
        bus.client.budgets.delete("anns")


def test_a_pool_is_shared_fairly_between_users(bus, jobs, tmp_path):
    ann, bob = Managing(bus.user("ann")), Managing(bus.user("bob"))
    jobs.apply("team", "resources: {infra: local, gpus: 'H100:2'}\npool: {workers: 1}")
    held = f"resources: {{gpus: H100}}\nrun: {wait_for_file(tmp_path)}"
    hers = ann.launch(held.replace("' ]", "'/$SKYBUS_JOB_RANK ]"), pool="team", num_jobs=4)
    until(lambda: jobs.statuses(hers).count("RUNNING") == 2)
    his = bob.launch("resources: {gpus: H100}\nrun: sleep 600", pool="team")
    until(lambda: jobs.pool("team")["queued"] == 3)
    (tmp_path / "0").touch()
    until(lambda: jobs.statuses(his) == ["RUNNING"])
    assert jobs.statuses(hers) == ["SUCCEEDED", "RUNNING", "PENDING", "PENDING"]
