"""Backups and restores: a team's server on a bucket, and a standalone home."""

import asyncio
import gzip
import io
import stat
import tarfile

import pytest

from skybus import Autostop, Task
from skybus_shared.runtime import schemas
from skybus_standalone.backups import dumping, loading
from tests.buckets import bucket_server
from tests.client.shell import Shell, clean_environment
from tests.long.sweeping import wait_for_a_sweep
from tests.releases import Release
from tests.system.deployment import SERVICES, Deployment, wait_for_file
from tests.system.forks import run_forked
from tests.system.managing import Managing
from tests.waiting import until

SIM = "resources: {infra: sim, cpus: 2}\n"
OWN = "job-controller", "provisioner"


def admin(environ, *words, stdin=b"", code=0):
    ended, out, said = run_forked(words, environ, stdin)
    assert ended == code, said
    assert "Traceback" not in said
    return out, said


class Team:
    def __init__(self, bus, buckets, environ):
        self.bus, self.buckets, self.folder = bus, buckets, bus.folder
        self._environ = clean_environment(bus.folder / "container") | environ

    def start(self):
        if "gateway" not in self.bus.processes:
            self.bus.spawn("gateway", [name for name in SERVICES if name not in OWN])
        self.bus.start("gateway", *OWN)

    def stop(self):
        for name in list(self.bus.processes):
            self.bus.kill(name)
        until(lambda: not self.bus.sql("SELECT FROM pg_stat_activity WHERE usename ~ 'skybus_'"))

    def admin(self, *words, stdin=b"", code=0, **environ):
        environ = self.bus.backends.environment() | self._environ | environ
        return admin(environ, *words, stdin=stdin, code=code)

    async def require_empty(self):
        async with dumping.connected(self.bus.backends.admin_database_url) as db:
            await loading.require_empty(db)

    def lose_superuser(self):
        """As with a managed Postgres."""
        self.bus.sql("CREATE ROLE keeper LOGIN CREATEROLE PASSWORD 'kept'")
        self.bus.sql("ALTER DATABASE postgres OWNER TO keeper")
        for (role,) in self.bus.sql("SELECT rolname FROM pg_roles WHERE rolname ~ '^skybus_'"):
            self.bus.sql(f"GRANT {role} TO keeper")
        address = self.bus.backends.admin_database_url.partition("@")[2]
        self._environ["SKYBUS_ADMIN_DATABASE_URL"] = f"postgresql://keeper:kept@{address}"

    def held(self, name, code=0):
        """A command that counts its runs, and waits to be let go."""
        note = f"echo {name} >> {self.folder}/runs; echo started"
        return f"{note}; {wait_for_file(self.folder / name)}; echo done; exit {code}"

    def begin(self, cluster, name, code=0):
        job = self.bus.submit(cluster, self.held(name, code))
        until(lambda: self.bus.output(job))
        return job

    def let_go(self, *names):
        for name in names:
            (self.folder / name).touch()


@pytest.fixture(scope="module")
def team(server_folder):
    folder = server_folder("team")
    with bucket_server() as buckets, Deployment(folder, **(store := buckets.settings())) as bus:
        bus.configure(sim={"enabled": True}, sweep_seconds=1, stray_grace_seconds=0)
        team = Team(bus, buckets, store)
        team.start()
        asyncio.run(team.require_empty())  # A server that has only been started is not used.
        team.empty = team.admin("backup", "-")[0]
        yield team


def test_a_restore_harms_nothing_that_has_happened_since(team, tmp_path):
    bus, client, jobs = team.bus, team.bus.client, Managing(team.bus)
    (workdir := tmp_path / "workdir").mkdir()

    def show(text):
        (workdir / "file").write_text(text)
        task = Task.from_yaml("run: cat file", workdir=str(workdir))
        return bus.finish(client.exec(task, "dev").jobs[0])

    managed = jobs.launch(f"{SIM}run: {team.held('managed')!r}")
    for name in "dev", "doomed", "resting", "idle":
        bus.launch(name, SIM)
    jobs.await_output(managed, "started")
    client.stop("resting")
    ann = bus.user("ann", workspaces=["default"])
    first, _ = show("first")
    ends_since, runs_on = team.begin("dev", "ends-since", 3), team.begin("dev", "runs-on")
    on_doomed = team.begin("doomed", "on-doomed")
    # A command and an event wait in NATS during the backup.
    bus.kill("job-controller")
    client.autostop("idle", Autostop(60, down=True))
    waiting = client.exec(Task.from_command(team.held("waited")), "dev", wait=False)
    until(lambda: bus.stream("SKYBUS_COMMANDS"))
    backup, said = team.admin("backup", "-")
    assert "has the keys to your cloud machines" in said

    team.start()
    waited = client.wait(waiting).job
    until(lambda: bus.output(waited))
    team.let_go("ends-since")
    bus.finish(ends_since)
    show("second"), show("third")
    client.down("doomed")
    client.start("resting")
    bus.launch("newer", SIM)
    for name in "dev", "resting", "idle", "newer":
        team.begin(name, f"unknown-on-{name}")
    assert bus.http.delete("/v1/users/ann").is_success
    refusal = team.admin("restore", "--replace", "-", stdin=backup, code=1)[1]
    assert "are running: gateway, optimizer, provisioner" in refusal
    bus.kill("job-controller")
    client.cancel("dev", [runs_on.id], wait=False)  # It is in NATS, and newer than the backup.
    until(lambda: bus.stream("SKYBUS_COMMANDS"))
    team.stop()
    assert "--replace" in team.admin("restore", "-", stdin=backup, code=1)[1]
    assert "cut short" in team.admin("restore", "--replace", "-", stdin=backup[:-2000], code=1)[1]
    assert bus.sql("SELECT FROM provisioner.clusters WHERE name = 'newer'")

    said = team.admin("restore", "--replace", "-", stdin=backup)[1]
    assert "made since the backup are not listed" in said
    assert "revoked or removed since works again" in said
    bus.sql("UPDATE provisioner.clusters SET idle_since = now() - interval '2 hours'")
    team.start()
    assert ann.client.info().user == "ann"
    until(lambda: bus.sql("SELECT FROM jobs.queues WHERE cluster -> 'autostop' <> 'null'"))
    assert bus.output(first) == b"first"
    ended, _ = bus.finish(ends_since)
    assert (ended.status, ended.exit_code) == ("FAILED", 3)
    assert bus.finish(on_doomed)[0].status == "FAILED_DRIVER"
    assert "no longer exists" in client.cluster("doomed").reason
    for name in "dev", "resting", "idle":
        until(lambda name=name: "backup lacks: 1" in (client.cluster(name).reason or ""))
    waited = client.wait(client.request(waiting.id)).job
    job, output = show("fourth")
    assert (job.id, output) == (waited.id + 1, b"fourth")  # The node has seen a higher number.
    team.let_go("runs-on", "waited", "managed")
    for job in runs_on, waited:
        ended, output = bus.finish(job)
        assert (ended.status, output[-5:]) == ("SUCCEEDED", b"done\n")
    ended = jobs.finish(managed)
    assert (ended["status"], ended["recoveries"]) == ("SUCCEEDED", 0)
    runs = (team.folder / "runs").read_text().split()
    assert len(runs) == len(set(runs)) == 9

    bus.kill("provisioner")
    team.start()
    until(client.strays.list)
    wait_for_a_sweep(bus)
    (stray,) = client.strays.list()
    assert (stray.cluster_name, stray.remove_at) == ("newer", None)
    assert {machine.name for machine in bus.machines()} == {"dev", "resting", "idle", "newer"}
    skybus = bus.shell(tmp_path)
    assert "held" in skybus("strays").out
    skybus("strays", "resume")
    assert bus.sql("SELECT holds_strays FROM provisioner.installation")[0][0] is False
    skybus("strays", "remove", stray.instance_id)
    until(lambda: len(bus.machines()) == 3)
    assert not bus.stream("SKYBUS_DEAD_LETTERS")


def test_a_bucket_and_a_restore_that_break_off_lose_nothing(team, tmp_path):
    bus, jobs = team.bus, Managing(team.bus)
    log = team.folder / "provisioner.log"
    team.start()
    team.lose_superuser()
    run = f"echo started; {wait_for_file(team.folder / 'go')}; echo made > out"
    job_id = jobs.launch(f"{SIM}artifacts: [out]\nrun: {run!r}")
    jobs.await_output(job_id, "started")
    team.buckets.fault = "403 Forbidden", "AccessDenied"
    team.let_go("go")
    until(lambda: "A save waits" in log.read_text())
    refusal = team.admin("backup", str(tmp_path / "never.tar"), code=1)[1]
    assert "refuses the server's credentials" in refusal
    assert not [*tmp_path.glob("never*"), *tmp_path.glob(".skybus-*")]
    team.buckets.fault = None
    assert jobs.finish(job_id)["status"] == "SUCCEEDED"
    backup = team.admin("backup", "-")[0]
    team.stop()

    later = Release(tmp_path, "90.0")
    later.add_migration("billing", "SELECT 1 / 0", additive=True)
    failing = team.admin("restore", "--replace", "-", stdin=team.empty, code=1, **later.environ)
    assert "division by zero" in failing[1]
    assert (known := len(bus.sql("SELECT FROM jobs.managed_jobs")))
    assert not bus.sql(schemas.IS_RESTORING)

    # Its tables are committed, and then its streams cannot be made.
    team.admin("restore", "--replace", "-", stdin=backup, code=1, SKYBUS_NATS_REPLICAS="3")
    bus.spawn("provisioner")
    assert bus.processes.pop("provisioner").wait(60) == 1
    assert "A restore has not finished" in log.read_text()
    later.edit("skybus_billing/migrations/0002_test.py", "SELECT 1 / 0", "CREATE TABLE novel ()")
    sql = "CREATE TABLE seen AS SELECT count(*) FROM managed_jobs"
    later.add_migration("job-controller", sql, additive=True)
    team.admin("restore", "-", stdin=backup, **later.environ)
    assert bus.sql("TABLE jobs.seen")[0][0] == known
    team.start()
    assert jobs.job(job_id)["status"] == "SUCCEEDED"


def test_a_home_moves_with_its_keys_and_objects(tmp_path):
    old, new = (Shell(tmp_path / name, tmp_path) for name in ("old", "new"))
    (tmp_path / "old").mkdir()
    (tmp_path / "old/config.yaml").write_text("sim: {enabled: true}\n")
    (tmp_path / "files").mkdir()
    (tmp_path / "files/big").write_bytes(b"x" * 3 * 2**20)
    try:
        old("secrets", "set", "WORD", stdin="a-stored-secret")
        old("launch", "-y", "-c", "dev", "--infra", "sim", "--workdir", "files", "wc -c < big")
        old("down", "-y", "dev")
        token = old("api", "token").out
        assert "has your stored secrets" in old("admin", "backup", "b.tar").err
        assert stat.S_IMODE((tmp_path / "b.tar").stat().st_mode) == 0o600
        assert "exists" in admin(old.env, "backup", tmp_path / "b.tar", code=1)[1]
        assert "api stop" in admin(old.env, "restore", tmp_path / "b.tar", code=1)[1]
        old("api", "stop")
        bare = old("admin", "backup", "--no-keys", "--no-objects", "-").stdout
        with tarfile.open(fileobj=io.BytesIO(bare)) as tar:
            loose = [name for name in tar.getnames() if name.startswith(("home/", "objects/"))]
        assert loose == ["home/config.yaml"]
        for name in "token", "secret.key", "providers/ssh-seed":
            assert (tmp_path / "old" / name).read_bytes().strip() not in bare

        (tmp_path / "b.tar.gz").write_bytes(gzip.compress((tmp_path / "b.tar").read_bytes(), 1))
        (tmp_path / "new").mkdir()
        (tmp_path / "new/secret.key").write_text("another key")
        assert "secret.key.before-restore" in new("admin", "restore", "b.tar.gz").err
        assert new("api", "token").out == token
        assert new("logs", "dev", "1").out.strip() == str(3 * 2**20)
        assert [secret["name"] for secret in new.json("secrets", "list")] == ["WORD"]
        stored = [
            {p.name for p in (tmp_path / h).glob("objects/uploads/*/*/*")} for h in ("old", "new")
        ]
        assert stored[0] == stored[1] != set()
    finally:
        for skybus in old, new:
            skybus("api", "stop")
