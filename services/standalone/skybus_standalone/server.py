"""Starts and stops the standalone server of one home."""

import fcntl
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from skybus_shared import server_record
from skybus_shared.environment import HOST_VARIABLES, select
from skybus_shared.home import Home, open_private, read_or_create_secret
from skybus_shared.runtime.nats_accounts import url_variable
from skybus_shared.runtime.nats_rights import ADMIN
from skybus_shared.server_record import Options, Record
from skybus_standalone import listeners
from skybus_standalone.nats import Nats
from skybus_standalone.postgres import Postgres, remove_scratch
from skybus_standalone.program import (
    STOP_SECONDS,
    CannotStart,
    Program,
    end_tagged,
    wait_until_gone,
)
from skybus_standalone.server_log import ServerLog
from skybus_standalone.services import ROLES, Services, database_urls, database_variable
from skybus_standalone.supervisor import START_SECONDS, Supervisor

SERVICE_VARIABLES = (
    *("SKYBUS_OIDC_CLIENT_SECRET", "SKYBUS_PROXY_SECRET"),
    *("HOME", "OTEL_*", "SKYBUS_LOG_LEVEL", "SKYBUS_ADMIN_USER", "SKYBUS_OBJECT_STORE*"),
    *("SKYBUS_SHARED", "SKYBUS_UNSAFE_HOST_JOBS"),
    *("SKYBUS_NATS_URL", "SKYBUS_*_NATS_URL", "SKYBUS_NATS_*_FILE", "SKYBUS_NATS_REPLICAS"),
    *("SKYBUS_DATABASE_URL", "SKYBUS_*_DATABASE_URL"),
    "SKYBUS_LOST_SECRET_KEY",
)
# Long enough for both stages of an orderly stop.
SUPERVISOR_STOP_SECONDS = 2 * STOP_SECONDS + 5


def supervise(home: Home, asked: Options, log: ServerLog, on_ready: Callable[[], None]) -> None:
    """Run the server until SIGTERM or SIGINT. `on_ready` is called when it first answers."""
    home.create()
    with _open_lock(home) as lock, ExitStack() as stack:
        _wait_for_turn(home, lock)
        supervisor = Supervisor(log, still_wanted=lambda: _still_guards(lock))
        if crashed := server_record.left_by_crash(home):
            asked = Options._make(
                old if new is None else new for new, old in zip(asked, crashed.asked, strict=True)
            )
        _clear_remains(home)
        read_or_create_secret(home.token_file)
        read_or_create_secret(home.secret_key_file)
        host = asked.host or listeners.LOOPBACK
        services, balancer, backends = _programs(home, asked, host, stack)
        gateway = services[0].listener
        chosen = Options(bool(asked.separate), host, listeners.address_of(gateway)[1])
        endpoint, install = listeners.endpoint_of(gateway), server_record.this_install()
        if has_tls := bool(_certificate_of(home)):
            endpoint = endpoint.replace("http", "https", 1)
        published: IO[str] | None = None

        def publish(pids: dict[str, int]) -> None:
            nonlocal published
            record = Record(endpoint, {"supervisor": os.getpid(), **pids}, asked, chosen, install)
            if published:
                # On a full disk, old ids do less harm than no server.
                with suppress(OSError):
                    published, previous = server_record.publish(home, record), published
                    previous.close()
            else:
                published = server_record.publish(home, record)
                log.write("supervisor", [f"serving at {endpoint}"])
                on_ready()

        try:
            # The services go first: their imports take longer than Postgres and NATS need.
            addresses = {
                listeners.address_of(each.listener): has_tls and each.listener is gateway
                for each in services
            }
            # Most servers have no service, and should not pay for a load balancer.
            asleep = {} if home.routes_file.exists() else {balancer.name: balancer.listener}
            supervisor.run([[*services, balancer], backends], addresses, publish, asleep)
            if not published:
                raise CannotStart("The server was stopped while it started.")
        finally:
            if published:
                published.close()
            supervisor.stop()
            if _still_guards(lock):
                _clear_remains(home)
            log.write("supervisor", ["stopped"])


def stop(home: Home) -> bool:
    """End the server and whatever a killed supervisor left. Says whether anything ran."""
    if not home.run.exists():
        return False
    stopped = False
    deadline = time.monotonic() + 2 * SUPERVISOR_STOP_SECONDS
    with _open_lock(home) as lock:
        while not _try_lock(lock):
            stopped |= _end_supervisor(lock)
            if time.monotonic() > deadline:
                raise TimeoutError(f"A process that cannot be ended from here holds {lock.name}.")
            time.sleep(0.01)
        return _clear_remains(home) or stopped


@contextmanager
def holding(home: Home) -> Iterator[None]:
    """Keeps a stopped server from starting."""
    home.create()
    with _open_lock(home) as lock:
        _wait_for_turn(home, lock)
        _clear_remains(home)
        yield


def has_run(home: Home) -> bool:
    return home.server_log.exists() or (home.postgres / "data").exists()


def settings_file(home: Home) -> Path:
    """What the running services were given, for a backup to reach the same."""
    return home.run / "settings.json"


def backends_for(home: Home, stack: ExitStack) -> tuple[dict[str, str], list[Program]]:
    """The services' settings, and the embedded servers that those lead to, not yet started."""
    environ = select(os.environ, (*HOST_VARIABLES, *SERVICE_VARIABLES))
    backend_environ = select(os.environ, (*HOST_VARIABLES, "HOME", "SKYBUS_*_BIN"))
    backends: list[Program] = []
    if not (environ.get("SKYBUS_NATS_URL") or environ.get(url_variable("gateway"))):
        backends.append(nats := stack.enter_context(closing(Nats(home.nats, backend_environ))))
        environ = {name: environ[name] for name in environ if not name.startswith("SKYBUS_NATS_")}
        environ |= nats.urls()
    external = [environ.get(database_variable(service)) for service in ROLES]
    if not environ.get("SKYBUS_DATABASE_URL") and not all(external):
        if any(external):
            raise CannotStart("Set a database URL for every service, or SKYBUS_DATABASE_URL.")
        postgres = stack.enter_context(closing(Postgres(home.postgres, backend_environ)))
        backends.append(postgres)
        environ |= database_urls(postgres)
    return environ, backends


def _programs(
    home: Home, asked: Options, host: str, stack: ExitStack
) -> tuple[list[Services], Services, list[Program]]:
    """The service processes, with the gateway's first; the load balancer; and Postgres and NATS."""
    gateway = stack.enter_context(listeners.listen_for_gateway(home, host, asked.port))
    environ, backends = backends_for(home, stack)
    with suppress(OSError), open(settings_file(home), "w", opener=open_private) as file:
        json.dump(environ, file)
    groups = {name: [name] for name in ROLES} if asked.separate else {"services": list(ROLES)}
    bell = stack.enter_context(listeners.listen_for_balancer())
    environ["SKYBUS_SERVE_BELL"] = "{}:{}".format(*listeners.address_of(bell))
    services = []
    for name, members in groups.items():
        listener = gateway if "gateway" in members else stack.enter_context(listeners.listen())
        own = environ | (_certificate_of(home) if listener is gateway else {})
        services.append(Services(name, members, home, listener, own))
    own = {name: value for name, value in environ.items() if "DATABASE" not in name}
    own = {name: own[name] for name in own.keys() - {*map(url_variable, (*ROLES, ADMIN))}}
    own["SKYBUS_SERVE_METRICS_URL"] = f"{listeners.endpoint_of(bell)}/metrics"
    return services, Services("load-balancer", ["load-balancer"], home, bell, own), backends


def _certificate_of(home: Home) -> dict[str, str]:
    """The gateway's settings for TLS. A link that leads nowhere must not end in plain HTTP."""
    files = {"CERT": home.certificate_file, "KEY": home.tls_key_file}
    if not any(map(os.path.lexists, files.values())):
        return {}
    from skybus_shared import tls  # Most servers have none, and should not pay for ssl in memory.

    names = "The home's --tls-cert", "The home's --tls-key"
    tls.check_pair(names, os.path.realpath(files["CERT"]), os.path.realpath(files["KEY"]))
    return {f"SKYBUS_TLS_{kind}_FILE": str(file) for kind, file in files.items()}


def _clear_remains(home: Home) -> bool:
    server_record.remove(home)
    settings_file(home).unlink(missing_ok=True)
    ended = [
        end_tagged(home.root, Services.stop_signal),
        end_tagged(home.nats, Nats.stop_signal),
        end_tagged(home.postgres, Postgres.stop_signal),
    ]
    remove_scratch(home.postgres)
    return any(ended)


def _open_lock(home: Home) -> IO[bytes]:
    """Whoever locks this file may start and stop the home's processes. It holds that one's id."""
    return open(home.run / "supervisor.lock", "a+b", buffering=0, opener=open_private)


def _try_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    lock.truncate(0)
    return True


def _wait_for_turn(home: Home, lock: IO[bytes]) -> None:
    """Another supervisor may be starting or stopping."""
    deadline = time.monotonic() + START_SECONDS + SUPERVISOR_STOP_SECONDS
    while not _try_lock(lock):
        if record := server_record.live(home):
            raise CannotStart(f"The server is already running at {record.endpoint}.")
        if time.monotonic() > deadline:
            raise CannotStart("Another server of this home is stuck. Run `skybus api stop`.")
        time.sleep(0.02)
    lock.write(b"%d" % os.getpid())


def _still_guards(lock: IO[bytes]) -> bool:
    """False once the home was deleted: a new one in its place belongs to another supervisor."""
    try:
        return os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name))
    except OSError:
        return False


def _end_supervisor(lock: IO[bytes]) -> bool:
    with suppress(ValueError, psutil.Error):
        process = psutil.Process(int(os.pread(lock.fileno(), 32, 0)))
        if {"skybus_standalone", "supervise"} <= set(process.cmdline()):
            process.terminate()
            process.send_signal(signal.SIGCONT)
            if not wait_until_gone([process], SUPERVISOR_STOP_SECONDS):
                process.kill()
            return True
    return False
