"""Stands in for a Docker engine: runs what `docker-compose config` prints as plain processes.

Commands, variables, health checks and the order of starting are the file's. Only addresses and
folders are moved: each port of each container becomes one on loopback, and each mount a folder.
"""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from dotenv import dotenv_values

from skybus_standalone import builds, postgres
from skybus_standalone.services import ROLES
from tests.backends import Backend
from tests.long import conda
from tests.ports import held_port
from tests.waiting import LIMIT_SECONDS, until

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
IMAGE_VARIABLES = dict(word.split("=") for word in re.search(r"\nENV (.*)", DOCKERFILE)[1].split())
PROCESSES = [*ROLES, "load-balancer"]
# The programs that these images start by themselves.
ENTRYPOINTS = {"chrislusf/seaweedfs": ["weed"], "prom/prometheus": ["prometheus"]}
# Ports that SeaweedFS opens though the file does not name them.
WEED_PORTS = {"volume.port": 8080, "filer.port": 8888, "volume.port.grpc": 18080}
WEED_PORTS |= {"master.port.grpc": 19333, "filer.port.grpc": 18888, "s3.port.grpc": 18333}


def fetched():
    [version] = re.findall(r"seaweedfs:(\S+)", (ROOT / "docker-compose.yml").read_text())
    return conda.programs("docker-compose", f"seaweedfs={version}", "wget")


def checkout(folder):
    """What an operator has after the manual's first steps."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy", folder / "deploy")
    subprocess.run(["deploy/make-secrets"], cwd=folder, check=True)
    for name in "config", "providers":
        (folder / name).mkdir()
    (folder / "config/config.yaml").write_text("{}\n")
    return folder


def secrets_in(project):
    required = re.findall(r"\$\{(\w+):\?", (project / "docker-compose.yml").read_text())
    return {
        name: value for name, value in dotenv_values(project / ".env").items() if name in required
    }


def compose(project, *words):
    command = [fetched() / "docker-compose", *words]
    environ = {"HOME": str(project)}
    return subprocess.run(command, cwd=project, env=environ, capture_output=True, text=True)


def services_of(project, *options):
    done = compose(project, *options, "--profile=*", "config", "--format=json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Engine(ExitStack):
    def __init__(self, project, folder, more_programs):
        super().__init__()
        self.services = services_of(project)
        self.folder = folder
        self.ports = {}
        self.processes = {}
        self._path = [fetched(), more_programs, builds.find_nats(os.environ).parent]
        self._path += [sysconfig.get_path("scripts"), os.defpath]

    def port(self, name, inside):
        key = self.services[name].get("network_mode", name).removeprefix("service:"), int(inside)
        if key not in self.ports:
            self.ports[key] = self.enter_context(held_port())
        return self.ports[key]

    def up(self, *names):
        """Starts them and what they depend on, and waits until each is healthy or has succeeded."""
        for name in names:
            self._start(name)
        for name in names:
            until(lambda name=name: self.is_healthy(name))

    def is_healthy(self, name):
        code = self.processes[name].poll()
        if "healthcheck" not in self.services[name]:
            assert not code, self.log(name)
            return code == 0
        assert code is None, self.log(name)
        # Each check is a process, which takes time from those that are starting.
        is_loading = name in PROCESSES and "Listening" not in self.log(name)
        if not is_loading and self.passes_check(name):
            return True
        time.sleep(0.2)
        return False

    def passes_check(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        command = [self._moved(name, word) for word in words]
        return not subprocess.run(command, env=self._environ(name), capture_output=True).returncode

    def run(self, name, *words, **options):
        """As `docker compose run` does."""
        command = [*self.services[name]["entrypoint"], *words]
        return subprocess.run(command, env=self._environ(name), capture_output=True, **options)

    def stop(self, *names):
        """Returns their exit codes."""
        stopping = [self.processes.pop(name) for name in names]
        for process in stopping:
            process.terminate()
        return [process.wait(LIMIT_SECONDS) for process in stopping]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _start(self, name):
        if name in self.processes:
            return
        service = self.services[name]
        self.up(*service.get("depends_on", ()))
        if service["image"].startswith("postgres:"):
            self.processes[name] = self._start_postgres(name)
            return
        self._copy_own_files(name)
        usual = ENTRYPOINTS.get(service["image"].partition(":")[0], [])
        command = [
            self._moved(name, w) for w in (service["entrypoint"] or usual) + service["command"]
        ]
        if command[0] == "weed":
            command += [f"-{flag}={self.port(name, port)}" for flag, port in WEED_PORTS.items()]
            self.callback(self._remove_weeds_sockets)
        environ = self._environ(name)
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command, env=environ, cwd=environ["HOME"], stdout=log, stderr=log
            )
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def _start_postgres(self, name):
        """As its image does: initdb with the given user and password, and then the command."""
        service, folder = self.services[name], self.folder / name
        given = service["environment"]
        assert (given["POSTGRES_USER"], given["POSTGRES_DB"]) == (postgres.ADMIN, "postgres")
        folder.mkdir()
        (folder / "password").write_text(given["POSTGRES_PASSWORD"])
        settings = dict(word.removeprefix("--").split("=") for word in service["command"][1:])
        settings |= {"listen_addresses": "127.0.0.1", "port": str(self.port(name, 5432))}
        program = postgres.Postgres(folder, {"PATH": os.environ["PATH"]})
        self._path.append(program._bin)
        backend = Backend(program, folder, lambda: True)
        self.callback(backend.close)
        with mock.patch.dict(postgres.SETTINGS, settings):
            backend.start()
        return backend._process

    def _remove_weeds_sockets(self):
        for port in self.ports.values():
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()

    def _environ(self, name):
        service, own = self.services[name], self.folder / f"{name}-container"
        own.mkdir(exist_ok=True)
        given = (IMAGE_VARIABLES if service["image"] == "skybus" else {}) | service.get(
            "environment", {}
        )
        environ = {
            key: self._moved(name, value) for key, value in given.items() if value is not None
        }
        return environ | {"PATH": os.pathsep.join(map(str, self._path)), "HOME": str(own)}

    def _mounts(self, name):
        mounts = {}
        if self.services[name]["image"] == "skybus":
            mounts["/var/lib/skybus"] = self.folder / f"{name}-container"
        for volume in self.services[name].get("volumes", ()):
            folder = self.folder / "volumes" / volume["source"]  # A bind's source is absolute.
            folder.mkdir(parents=True, exist_ok=True)
            mounts[volume["target"]] = self._copy_of(name, folder)
        return mounts

    def _copy_of(self, name, folder):
        is_ours = folder.parent.name == "deploy"
        return self.folder / f"{name}-container" / folder.name if is_ours else folder

    def _copy_own_files(self, name):
        """The repository's configuration files have addresses too."""
        for source in (Path(each["source"]) for each in self.services[name].get("volumes", ())):
            if (copy := self._copy_of(name, source)) != source:
                copy.mkdir(parents=True, exist_ok=True)
                for file in source.iterdir():
                    (copy / file.name).write_text(self._with_addresses(name, file.read_text()))

    def _moved(self, name, text):
        for inside, outside in sorted(self._mounts(name).items(), reverse=True):
            text = re.sub(rf"(^|(?<==)){inside}(?=/|$)", str(outside), text)
        text = re.sub(r"(?<=port=)[1-9]\d*", lambda found: str(self.port(name, found[0])), text)
        # SeaweedFS's clients otherwise take its gRPC port to be 10,000 above its other one.
        if master := re.search(r"-master=[\d.]+:(\d+)", text):
            text = text.replace(
                master[0], f"{master[0]}.{self.port(name, 10_000 + int(master[1]))}"
            )
        return self._with_addresses(name, text).replace("0.0.0.0", "127.0.0.1")

    def _with_addresses(self, name, text):
        def move(found):
            owner = found[1] if found[1] in self.services else name
            return f"127.0.0.1:{self.port(owner, found[2])}"

        hosts = "|".join(map(re.escape, ["0.0.0.0", "127.0.0.1", *self.services]))
        return re.sub(rf"(?<![-\w.])({hosts}):(\d+)\b", move, text)
