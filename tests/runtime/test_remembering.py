"""What a provisioner keeps in its home reaches a replica that has another."""

from pathlib import Path

import skybus_provisioner
from skybus_provisioner.remembering import Memory
from skybus_shared.home import Home
from skybus_shared.runtime import schemas
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings

MIGRATIONS = Path(skybus_provisioner.__file__).with_name("migrations")


async def test_a_replica_with_an_empty_home_has_the_seed_and_the_host_keys(settings, tmp_path):
    homes = first, second = tmp_path / "first/providers", tmp_path / "second/providers"
    services = [
        Service(
            "provisioner", Settings(Home(h.parent), "", settings().environ), migrations=MIGRATIONS
        )
        for h in homes
    ]
    files = {"ssh-seed": "old\n", "ssh/known_hosts": "a key\nb key\n", "kubernetes/used/1f": ""}
    for name, text in files.items():
        (first / name).parent.mkdir(parents=True, exist_ok=True)
        (first / name).write_text(text)
    try:
        await schemas.migrate(services[0]._pool, "provisioner", MIGRATIONS)
        memories = [Memory(service) for service in services]
        for memory in memories:
            await memory.recall()
        assert {name: (second / name).read_text() for name in files} == files
        assert (second / "ssh-seed").stat().st_mode & 0o077 == 0

        (second / "ssh/known_hosts").write_text("b key\r\nc key")
        for memory in reversed(memories):
            await memory.compare()
        assert (first / "ssh/known_hosts").read_text() == "b key\nc key\n"
    finally:
        for service in services:
            await service._pool.close()
