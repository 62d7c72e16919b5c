"""What the `skybus` command starts in the background, or hands its process over to."""

import argparse
import os
import sys
import traceback
from contextlib import suppress

from skybus_shared.home import Home, read_or_create_secret
from skybus_shared.runtime import nats_accounts
from skybus_shared.server_record import Options


def main() -> int:
    parser = argparse.ArgumentParser(prog="skybus")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="run services here").add_argument("names", nargs="+")
    commands.add_parser("stop", help="stop the home's server; print 'stopped' if it ran")
    commands.add_parser("nats-accounts", help="print the accounts for NATS")
    supervise = commands.add_parser("supervise", help="run the home's server")
    supervise.add_argument("--separate", action=argparse.BooleanOptionalAction)
    supervise.add_argument("--host")
    supervise.add_argument("--port", type=int)
    supervise.add_argument("--detach", action="store_true", help="close output once it answers")
    for name, flags in ("backup", "--no-keys --no-objects"), ("restore", "--replace --check"):
        command = commands.add_parser(name, help=f"as `skybus admin {name}`")
        command.add_argument("file")
        for flag in flags.split():
            command.add_argument(flag, action="store_true")
    given = parser.parse_args()
    home = Home.current()
    if given.command == "run":
        return _run(home, given.names)
    if given.command == "nats-accounts":
        print(nats_accounts.render(), end="")
        return 0
    if given.command in ("backup", "restore"):
        return _keep(home, given)
    if given.command == "stop":
        return _stop(home)
    return _supervise(home, Options(given.separate, given.host, given.port), given.detach)


def _run(home: Home, names: list[str]) -> int:
    # An agent that inherited the gateway's socket would keep the port after the server stops.
    listen = os.environ.get("SKYBUS_LISTEN", "")
    with suppress(ValueError, OSError):
        os.set_inheritable(int(listen.removeprefix("fd://")), False)
    files = {"SKYBUS_ADMIN_TOKEN": home.token_file, "SKYBUS_SECRET_KEY": home.secret_key_file}
    for variable, path in files.items():
        if "gateway" in names and not os.environ.get(variable):
            home.create()
            read_or_create_secret(path)

    from skybus_standalone import run

    return run.main(names)


def _keep(home: Home, given: argparse.Namespace) -> int:
    from skybus_standalone.backups import command

    if given.command == "backup":
        return command.backup(
            home, given.file, objects=not given.no_objects, keys=not given.no_keys
        )
    return command.restore(home, given.file, replace=given.replace, check=given.check)


def _stop(home: Home) -> int:
    from skybus_standalone import server

    try:
        print("stopped" if server.stop(home) else "not running")
    except OSError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _supervise(home: Home, options: Options, detach: bool) -> int:
    # The caller may live long, and should not be left with a child to reap.
    if detach and os.fork():
        os._exit(0)

    from skybus_standalone import server
    from skybus_standalone.program import CannotStart
    from skybus_standalone.server_log import ServerLog

    def release_caller() -> None:
        if detach:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
                os.dup2(nowhere.fileno(), sys.stderr.fileno())

    log = ServerLog(home.server_log, echo=not detach)
    try:
        server.supervise(home, options, log, release_caller)
    except (CannotStart, OSError) as error:
        log.write("supervisor", [str(error)])
        print(error, file=sys.stderr)
        return 1
    except Exception:  # By now stderr may lead nowhere.
        log.write("supervisor", [traceback.format_exc()])
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main())
