"""JSON logs that name their service and trace, and a form of each line that is fit to share."""

import json
import logging
import re
from collections import deque
from datetime import UTC, datetime
from typing import Any

from skybus_shared import masking
from skybus_shared.runtime import telemetry

_PLAIN_WORDS = re.compile(r"[-\w .,;:'/()]{0,200}")
_LEFT_OUT = re.compile(
    r"""(\n[ |]*|\\n)DETAIL:\ .*  # Postgres quotes the row, with its task's variables.
    |\ with\ url:\ \S+  # So does urllib3 a collector's path, which may be its key.""",
    re.VERBOSE,
)
recent: deque[dict[str, Any]] = deque(maxlen=300)  # For a bundle, where there is no log file.


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = _LEFT_OUT.sub("", record.getMessage())
        exception = self.formatException(record.exc_info) if record.exc_info else None
        shareable = _without_foreign_text(record) if record.name.startswith("skybus") else message
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": telemetry.current_service(),
            "logger": record.name,
            "message": message,
            "redacted": None if shareable == message else shareable,
            "trace_id": telemetry.trace_id(),
            "span_id": telemetry.span_id(),
            "exception": exception and _LEFT_OUT.sub("", exception),
        }
        line = {key: value for key, value in line.items() if value is not None}
        recent.append(masking.log_line(line))
        return json.dumps(line)


class _Word(str):
    """Reads the same under %s and %r."""

    __repr__ = str.__str__


def _without_foreign_text(record: logging.LogRecord) -> str:
    """The words are ours. An exception's text is not, and may quote anything."""

    def plain(value: object) -> object:
        if isinstance(value, BaseException):
            return _Word(type(value).__name__)
        is_words = isinstance(value, str) and _PLAIN_WORDS.fullmatch(value)
        is_number = value is None or isinstance(value, int | float)
        return value if is_words or is_number else _Word(masking.MASK)

    if not (isinstance(record.args, tuple) and record.args):
        return str(record.msg) if isinstance(record.msg, str) else masking.MASK
    try:
        return str(record.msg) % tuple(map(plain, record.args))
    except TypeError:
        return str(record.msg)


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Libraries stay at WARNING: below it they log messages and headers, secrets included.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("skybus"):
            logging.getLogger(name.partition(".")[0]).setLevel(level)
