"""One standalone server with a secret wherever one can be: its traces, and its support bundles."""

import asyncio
import base64
import json
import socket
import zipfile
from urllib.parse import urlsplit

import asyncpg
import nats
import psutil
import pytest
import yaml

from skybus import _standalone
from skybus_gateway.diagnostics.health import EVERYONE
from skybus_shared.home import Home
from tests.client.shell import Shell
from tests.system import serving
from tests.system.receiver import trace_receiver
from tests.waiting import until

MARK = "plantedx"  # In every secret that we choose.
SIGNING_KEY = base64.b64encode(b"a key that signs the webhooks...").decode()
TASK = f"""
name: careless
envs: {{name: {MARK}-env, GIVEN: null}}
secrets: {{KEY: {MARK}-secret}}
resources: {{infra: sim, labels: {{team: {MARK}-label}}}}
setup: echo {MARK}-setup
run: echo $name $GIVEN $KEY {MARK}-run; exit 3
"""


def config(nowhere):
    destinations = {
        "hook": {
            "webhook": f"http://me:{MARK}-1@{nowhere}/{MARK}-2",
            "secret": f"whsec_{SIGNING_KEY}",
        },
        "chat": {"slack": f"http://{nowhere}/services/{MARK}-3"},
    }
    smtp = {
        "host": "127.0.0.1",
        "sender": "a@b.test",
        "username": f"{MARK}-4",
        "password": 86753091,
    }
    pod = {"spec": {"containers": [{"env": [{"name": "A", "value": f"{MARK}-5"}]}]}}
    return {
        "sim": {"enabled": True},
        "aws": {"enabled": False},
        "gcp": {"enabled": False},
        "kubernetes": {"allowed_contexts": [], "pod_config": pod},
        "prices": {"refresh_hours": 0},
        "alerts": {"destinations": destinations, "smtp": smtp},
    }


@pytest.fixture(scope="module")
def receiver():
    with trace_receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def skybus(server_folder, receiver):
    folder = server_folder("dump")
    shell = Shell(folder / "home", folder)
    home = shell.home = Home(folder / "home")
    home.create()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{unheard.getsockname()[1]}"
        home.config_file.write_text(yaml.safe_dump(config(nowhere)))
        shell.env |= receiver.settings | {
            "OTEL_EXPORTER_OTLP_HEADERS": f"x-api-key={MARK}%20header",
            "OTEL_RESOURCE_ATTRIBUTES": f"team={MARK}-team,service.namespace=lab",
            "OTEL_PROPAGATORS": "b3",
            "AWS_ACCESS_KEY_ID": f"{MARK}-aws-id",
            "AWS_SECRET_ACCESS_KEY": f"{MARK}-aws-key",
            "SKYBUS_PROVIDER_OTHER": f"{MARK}-plugin",
            "HTTPS_PROXY": f"http://me:{MARK}-proxy@{nowhere}",
        }
        try:
            (folder / "task.yaml").write_text(TASK)
            (folder / "service.yaml").write_text(serving.task(f"{MARK}-word"))
            given = "-y", "task.yaml", "--env", f"GIVEN={MARK}-flag"
            shell("launch", "-c", "one", *given, code=100)
            shell("jobs", "launch", *given, code=100)
            shell("serve", "up", "-y", "-n", "web", "service.yaml")
            shell("serve", "down", "-y", "web")
            yield shell
        finally:
            try:
                if _standalone.running(home):
                    shell("serve", "down", "-a", "-y")
                    shell("down", "-a", "-y")
            finally:
                _standalone.stop(home)


def test_every_service_exports_spans_as_the_standard_settings_say(skybus, receiver):
    until(lambda: {span.service for span in receiver.spans} == set(EVERYONE))
    assert receiver.headers["x-api-key"] == f"{MARK} header"
    for span in receiver.spans:
        assert (span.resource["team"], span.resource["service.namespace"]) == (
            f"{MARK}-team",
            "lab",
        )
        assert MARK not in span.text
    assert "OTEL_PROPAGATORS must be" in skybus("api", "info").err


def unpacked(skybus, name, *flags):
    said = skybus.json("debug-dump", name, *flags)
    with zipfile.ZipFile(skybus.cwd / said["path"]) as archive:
        files = {
            n.removeprefix("skybus-debug/"): archive.read(n).decode() for n in archive.namelist()
        }
    return files, said["missing"]


def test_a_bundle_tells_much_and_holds_no_secret(skybus):
    home, pids = skybus.home, skybus.json("api", "info")["pids"]
    environ = psutil.Process(pids["services"]).environ()
    secrets = [MARK, SIGNING_KEY, "86753091"]
    secrets += [path.read_text().strip() for path in (home.token_file, home.secret_key_file)]
    passwords = [
        urlsplit(value).password for name, value in environ.items() if name.endswith("_URL")
    ]
    secrets += filter(None, passwords)
    assert len(secrets) > 12

    async def misbehave():
        async with await nats.connect(environ["SKYBUS_ADMIN_NATS_URL"]) as connection:
            body = json.dumps({"name": "two", "envs": {"id": f"{MARK}-letter"}}).encode()
            await connection.jetstream().publish("skybus.cmd.provisioner.stop_cluster", body)
        database = await asyncpg.connect(environ["SKYBUS_ADMIN_DATABASE_URL"])
        with pytest.raises(asyncpg.DataError):  # Postgres's log quotes the value.
            await database.execute(f"SELECT '{MARK}-sql'::int")
        await database.close()

    asyncio.run(misbehave())
    (skybus.cwd / "git.yaml").write_text(f"workdir: {{url: 'file://me:{MARK}-git@/nowhere'}}")
    skybus("exec", "one", "git.yaml", code=100)
    until(lambda: skybus.json("dead-letters") and MARK in home.server_log.read_text())

    whole, missing = unpacked(skybus, "whole.zip")
    assert missing == {}
    assert json.loads(whole["health.json"])["ok"]
    assert json.loads(whole["config.json"])["alerts"]["destinations"]["chat"] == {"slack": "***"}
    assert json.loads(whole["dead-letters.json"])[0]["messages"][0]["name"] == "two"
    assert "SKYBUS_COMMANDS" in whole["streams.json"]
    assert "AWS_SECRET_ACCESS_KEY" in whole["client.json"]
    assert '"exit_code": 3' in whole["clusters/one/jobs.json"]
    assert "careless" in whole["managed-jobs.json"]
    assert '"web"' in whole["requests.json"]
    assert "stop_cluster failed on delivery 1" in whole["logs/server.jsonl"]
    assert sum("skybus_event_loop_lag_seconds_count" in text for text in whole.values()) == 2
    assert sum(name.startswith("traces/") for name in whole) == 5

    narrow, _ = unpacked(skybus, "narrow.zip", "--job", 1)
    [request] = json.loads(narrow["requests.json"])
    assert "create machine" in narrow[f"traces/{request['id']}.json"]
    assert "managed-jobs/1/journal.json" in narrow
    assert not [name for name in narrow if name.startswith("clusters/one")]
    assert "already exists" in skybus("debug-dump", "narrow.zip", code=1).err
    assert "No such file" in skybus("debug-dump", "no-folder/", code=1).err

    skybus("down", "-y", "one")
    skybus("api", "stop")
    home.config_file.write_text(home.config_file.read_text() + f"broken: [{MARK}-typo\n")
    down, missing = unpacked(skybus, "down.zip")
    assert missing == {"server": "The server is not running."}
    assert json.loads(down["standalone.json"])["state"] == "stopped"
    assert "stop_cluster failed on delivery 1" in down["logs/server.jsonl"]

    for files in whole, narrow, down:
        assert not [(name, s) for name, text in files.items() for s in secrets if s in text]
