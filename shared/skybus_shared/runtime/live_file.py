"""A file that users edit while the server runs."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from skybus_shared.contracts.base import Refusal
from skybus_shared.home import named_config
from skybus_shared.spec import SpecError

log = logging.getLogger(__name__)
Value = TypeVar("Value")


class LiveFile(Generic[Value]):
    """A file's parsed contents, read again whenever it has changed. A missing file is empty."""

    def __init__(self, path: Path, parse: Callable[[bytes], Value]) -> None:
        self._path = path
        self._parse = parse
        self._content: bytes | None = b""
        self._value = parse(b"")
        self._error: str | None = None
        self._was_good = False

    def last_good(self) -> Value:
        """For work that is under way, which a typing mistake must not stop."""
        try:
            content = self._read()
            if content != self._content:
                self._content = content
                self._value, self._error = self._parse(content), None
            self._was_good |= self._error is None
        except (OSError, ValueError, SpecError) as error:
            if isinstance(error, OSError):
                self._content = None  # So that the next good read ends the error.
            if self._error != str(error):
                log.warning("Keeping the last good %s: %s", self._path.name, error)
            self._error = str(error)
        return self._value

    def is_known(self) -> bool:
        """False if it has been broken since we started: `last_good` is then only the defaults."""
        self.last_good()
        return self._was_good

    def current(self) -> Value:
        """For new work, which should not start under settings that the user did not mean."""
        value = self.last_good()
        if self._error is not None:
            hint = f"Mend {self._path}. No restart is needed."
            raise Refusal("misconfigured", self._error, hint)
        return value

    def _read(self) -> bytes:
        try:
            with open(self._path, "rb", buffering=0) as file:  # A call does this several times.
                return file.readall()
        except FileNotFoundError:
            if self._path == named_config():
                raise
            return b""
