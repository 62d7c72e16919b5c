"""The embedded Postgres and NATS themselves."""

import asyncio
import os
import shutil
import signal
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg
import nats
import psutil
import pytest

from skybus_standalone import accounts, builds
from skybus_standalone.postgres import Postgres
from skybus_standalone.program import CannotStart
from tests.backends import Backends
from tests.waiting import alive

AWKWARD = 'a "long", spaced $home\'s pâth ' * 4
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or sys.platform != "linux", reason="only root runs Postgres as another user"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("backends")


@pytest.fixture(scope="module")
def backends(folder):
    with Backends(folder) as backends:
        yield backends


async def ask(backends, query):
    connection = await asyncpg.connect(backends.admin_database_url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


def socket_folder(backends):
    return Path(parse_qs(urlsplit(backends.admin_database_url).query)["host"][0])


async def test_postgres_is_private_and_durable(backends):
    assert await ask(backends, "show listen_addresses") == ""
    assert socket_folder(backends).stat().st_mode & 0o077 == 0
    for setting in ("fsync", "synchronous_commit", "full_page_writes"):
        assert await ask(backends, f"show {setting}") == "on"
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(backends.admin_database_url, password="wrong")


async def test_nats_is_on_loopback_and_wants_its_password(backends):
    listening = psutil.Process(backends.nats.pid).net_connections()
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(backends.nats_url).port)
    writer.write(b"CONNECT {}\r\n")
    assert b"Authorization Violation" in await reader.read()
    writer.close()


async def test_nats_returns_at_its_address_with_its_messages(backends):
    async with await nats.connect(backends.nats_url) as client:
        await client.jetstream().add_stream(name="kept", subjects=["kept"])
        await client.jetstream().publish("kept", b"hello")
    backends.nats.kill()
    backends.nats.start()
    async with await nats.connect(backends.nats_url) as client:
        assert (await client.jetstream().get_last_msg("kept", "kept")).data == b"hello"


async def test_postgres_returns_although_a_backend_lingers(backends):
    await ask(backends, "create table kept as select 7 as number")
    connection = await asyncpg.connect(backends.admin_database_url)
    lingering = connection.get_server_pid()
    os.kill(lingering, signal.SIGSTOP)
    backends.postgres.kill()
    backends.postgres.start()
    connection.terminate()
    assert not alive(lingering)
    assert await ask(backends, "select number from kept") == 7


async def test_postgres_returns_when_a_stranger_has_its_old_id(backends, folder):
    owner = psutil.Process(backends.postgres.pid).uids().real
    backends.postgres.kill()
    with psutil.Popen(["sleep", "60"], user=owner) as stranger:
        try:
            lock = socket_folder(backends) / ".s.PGSQL.5432.lock"
            for path in (folder / "postgres/data/postmaster.pid", lock):
                path.write_text(f"{stranger.pid}\n" + path.read_text().partition("\n")[2])
            backends.postgres.start()
            assert await ask(backends, "select 1") == 1
            assert stranger.poll() is None
        finally:
            stranger.kill()


@pytest.mark.parametrize("namespaces", [True, pytest.param(False, marks=needs_root)])
async def test_the_wheel_under_an_awkward_private_path(tmp_path, monkeypatch, namespaces):
    monkeypatch.setattr(builds, "POSTGRES_FOLDERS", ())
    monkeypatch.setattr(builds.os, "get_exec_path", lambda environ=None: [])
    monkeypatch.delenv("SKYBUS_POSTGRES_BIN", raising=False)
    if not namespaces:
        monkeypatch.setattr(accounts.shutil, "which", lambda name: None)
        # Installed where only root can look, so the programs have to be copied out.
        wheel = builds.postgres_wheel()
        for part in (wheel / "pginstall18", wheel.with_name(f"{wheel.name}.libs")):
            shutil.copytree(part, tmp_path / "site" / part.relative_to(wheel.parent))
        monkeypatch.setattr(builds, "postgres_wheel", lambda: tmp_path / "site" / wheel.name)
    tmp_path.chmod(0o700)
    unfinished = tmp_path / AWKWARD / "postgres/initdb-interrupted"
    unfinished.mkdir(parents=True)
    (unfinished / "PG_VERSION").write_text("15\n")

    with Backends(tmp_path / AWKWARD) as backends:
        await ask(backends, "create table kept as select 'é' as text")
        assert (await ask(backends, "show server_version")).startswith("18.")
        if not namespaces:
            assert psutil.Process(backends.postgres.pid).uids().real == accounts.SPARE_ID
    assert not socket_folder(backends).parent.exists()
    assert not unfinished.exists()
    assert tmp_path.stat().st_mode & 0o777 == 0o700

    with Backends(tmp_path / AWKWARD) as backends:
        assert await ask(backends, "select text from kept") == "é"


def test_damaged_data_is_reported_and_left_alone(tmp_path):
    (tmp_path / "data/base").mkdir(parents=True)
    with pytest.raises(CannotStart, match="no valid PG_VERSION"):
        Postgres(tmp_path, {})
    assert (tmp_path / "data/base").exists()
