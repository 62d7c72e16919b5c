"""A shared standalone server of a benchmark's own, with every feature switched on."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import asyncpg
import psutil

from benchmarks.harness.features import Features, every_feature
from benchmarks.harness.figures import Failed, wait_for
from benchmarks.harness.installation import Installation
from benchmarks.harness.usage import Family
from skybus import Client, Task
from skybus_shared import server_record
from skybus_shared.home import Home
from skybus_shared.link.leftovers import end_processes
from skybus_standalone.server import settings_file

SIM = {"sim": {"enabled": True}}


class Server:
    """`skybus` and `client` are the user's. `owner` and `admin` are those of who runs it."""

    endpoint: str
    token: str
    skybus: Installation
    client: Client
    admin: Client

    def __init__(self, home: Path, features: Features, variables: Mapping[str, str]) -> None:
        self.home = Home(home)
        self._features = features
        own = features.variables | {"SKYBUS_UNSAFE_HOST_JOBS": "true"}  # For `local` and `sim`.
        self.owner = Installation(str(home), **own, **variables)

    def configure(self, **sections: object) -> None:
        settings = self._features.settings | {"prices": {"refresh_hours": 0}} | sections
        self.home.create()
        (draft := self.home.config_file.with_suffix(".draft")).write_text(json.dumps(settings))
        draft.replace(self.home.config_file)

    def process(self, name: str) -> psutil.Process:
        return psutil.Process(self._record().pids[name])

    def family(self) -> Family:
        """The supervisor, Postgres, NATS and the services. Agents and jobs are not below it."""
        return Family(self._record().pids["supervisor"])

    def node_homes(self) -> list[Path]:
        providers = self.home.providers
        return [*providers.glob("local/*/home"), *providers.glob("sim/machines/*/home")]

    def sql(self, statement: str, *arguments: object) -> Any:
        """The first value of its first row."""
        url = json.loads(settings_file(self.home).read_text())["SKYBUS_ADMIN_DATABASE_URL"]

        async def run() -> Any:
            connection = await asyncpg.connect(url)
            try:
                return await connection.fetchval(statement, *arguments)
            finally:
                await connection.close()

        return asyncio.run(run())

    @contextmanager
    def warm_pool(self, name: str, workers: int = 2) -> Iterator[None]:
        """On `sim`. Each worker runs eight tasks at a time."""
        pools = self.client.pools
        pools.apply(Task.from_yaml("resources: {infra: sim, cpus: 8}"), name, workers=workers)
        wait_for("the pool's workers", lambda: pools.get(name).ready_workers == workers)
        yield
        pools.down(name)

    def start(self, stack: ExitStack, *, separate: bool) -> None:
        stack.callback(self._stop)
        self.owner.run("api", "start", "--shared", *["--separate"] * separate)
        self.endpoint = self._record().endpoint
        self.admin = stack.enter_context(self._connect(self.home.token_file.read_text().strip()))
        self.token = self._features.switch_on(self.admin, f"{self.endpoint}/metrics")
        self.client = stack.enter_context(self._connect(self.token))
        signed_in = {"SKYBUS_ENDPOINT": self.endpoint, "SKYBUS_TOKEN": self.token}
        self.skybus = Installation(str(self.home.root.with_name("user")), **signed_in)
        has_spans = "OTEL_SDK_DISABLED" not in self.owner.environ
        self._features.prove(self.client, self.admin, has_spans=has_spans)

    def _stop(self) -> None:
        try:
            self.owner.run("api", "stop")
        finally:
            for home in self.node_homes():
                end_processes(home)

    def _connect(self, token: str) -> Client:
        return Client(self.endpoint, token, workspace="default", on_progress=lambda _: None)

    def _record(self) -> server_record.Record:
        if (record := server_record.live(self.home)) is None:
            raise Failed("The server is not running.")
        return record


@contextmanager
def running(
    folder: Path,
    settings: Mapping[str, object] = {},
    variables: Mapping[str, str] = {},
    *,
    separate: bool = False,
) -> Iterator[Server]:
    with every_feature() as features, ExitStack() as stack:
        server = Server(folder / "home", features, variables)
        server.configure(**settings)
        server.start(stack, separate=separate)
        yield server
