"""Packs a support bundle: the server's report, and what this machine knows without it."""

import json
import os
import platform
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from skybus._errors import ConflictError, InvalidRequestError, SkybusError
from skybus._resources import Json
from skybus_shared import masking, server_record
from skybus_shared.home import Home, open_private

_LOG_LINES = 20_000


def write_bundle(
    where: str | os.PathLike[str] | None, ask_server: Callable[[], Json], *, is_remote: bool
) -> tuple[Path, dict[str, str]]:
    """Returns its path, and why each part that it lacks could not be had."""
    made_at, path = datetime.now(UTC), Path(where or ".").expanduser()
    if path.is_dir() or os.fspath(where or "").endswith("/"):
        path /= f"skybus-debug-{made_at:%Y%m%d-%H%M%S}.zip"
    try:
        file = open(path, "xb", opener=open_private)  # noqa: SIM115
    except FileExistsError:
        raise ConflictError(f"{path} already exists.", "Give another name.") from None
    except OSError as error:
        raise InvalidRequestError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            files, missing = _gather(ask_server, is_remote=is_remote)
            summary = {"made_at": made_at.isoformat(), "missing": missing, "files": sorted(files)}
            for name, text in {"summary.json": _json(summary), **files}.items():
                archive.writestr(f"skybus-debug/{name}", text.encode(errors="replace"))
    except BaseException:
        path.unlink()
        raise
    return path, missing


def _gather(
    ask_server: Callable[[], Json], *, is_remote: bool
) -> tuple[dict[str, str], dict[str, str]]:
    home = Home.current()
    scrub = masking.Scrubber.for_installation(home, os.environ)
    files = {"client.json": _json(scrub(_this_install()))}
    try:
        report = ask_server()
    except InvalidRequestError:
        raise
    except SkybusError as error:
        report = {"parts": {}, "missing": {"server": error.message}}
    parts, missing = dict(report["parts"]), dict(report["missing"])
    for number, process in enumerate(parts.get("processes", ())):
        name = f"{number}-{process['services'][0] if not process['services'][1:] else 'services'}"
        files[f"metrics/{name}.txt"] = process.pop("metrics")
        files[f"logs/{name}.jsonl"] = _lines(scrub(process.pop("log")))
    if home.server_log.exists() and not is_remote:
        parts["standalone"] = _standalone(home)
        parts.setdefault("config", masking.config(home.config_file))
        try:
            files["logs/server.jsonl"] = _lines(scrub(list(_server_log(home))))
        except OSError as error:
            missing["logs/server"] = str(error.strerror)
    files |= {f"{name}.json": _json(scrub(part)) for name, part in parts.items()}
    # A name comes from the server, and must not lead out of the folder that it is unpacked in.
    return {name.replace("..", "_"): text for name, text in files.items()}, scrub(missing)


def _this_install() -> dict[str, Any]:
    return {
        "version": metadata.version("skybus"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
        "environment": masking.environment(os.environ),
        "packages": sorted({f"{each.name} {each.version}" for each in metadata.distributions()}),
    }


def _standalone(home: Home) -> dict[str, Any]:
    live = server_record.live(home)
    record = live or server_record.left_by_crash(home)
    return {
        "state": "running" if live else "crashed" if record else "stopped",
        "pids": record and record.pids,
        "options": record and record.chosen._asdict(),
        "free_disk_bytes": shutil.disk_usage(home.root).free,
    }


def _server_log(home: Home) -> Iterator[dict[str, Any]]:
    rows: deque[bytes] = deque(maxlen=_LOG_LINES)
    for path in f"{home.server_log}.1", home.server_log:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            rows.extend(file)
    for row in rows:
        with suppress(ValueError):  # A full disk cuts a line short.
            if isinstance(line := json.loads(row), dict):
                yield masking.log_line(line)


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _lines(values: list[object]) -> str:
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)
