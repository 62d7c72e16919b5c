"""Keeps the last routes on disk, for a load balancer that starts while all else is down."""

import logging
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from skybus_serve.balancer.front import Keys
from skybus_serve.routes import Route
from skybus_shared.home import open_private

log = logging.getLogger(__name__)

Remembered = list[tuple[Route, Keys | None]]
_FORM = TypeAdapter(Remembered)


def load(path: Path) -> Remembered:
    try:
        return _FORM.validate_json(path.read_bytes())
    except (OSError, ValidationError):  # The controller has them too.
        return []


def save(path: Path, routes: Remembered) -> None:
    """A private key is never written, so its service waits for the gateway."""
    safe = [(route, None if keys and keys.tls else keys) for route, keys in routes]
    try:
        if not safe:
            path.unlink(missing_ok=True)
            return
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(draft := path.with_suffix(".draft"), "wb", opener=open_private) as file:
            file.write(_FORM.dump_json(safe))
        draft.replace(path)
    except OSError as error:
        log.warning("The load balancer could not save its routes: %s", error)
