"""How every route takes a time in its query: as an age, or in ISO 8601."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from skybus_shared.contracts.base import now
from skybus_shared.spec.values import duration

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_LONGEST = 40
_FORMS = "an age such as 10m, a time such as 2030-01-31T18:00Z, or now"


def _read(text: str) -> datetime:
    try:
        if len(text) > _LONGEST:
            raise ValueError(text)
        if "-" not in text:
            age = timedelta(seconds=0 if text == "now" else duration("s")(text))
            return max(now() - age, _EARLIEST)
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(f"give {_FORMS}") from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not _EARLIEST <= moment < _LATEST:
        raise ValueError("in UTC that is outside the years 1970 to 9998")
    return moment.astimezone(UTC)


Moment = Annotated[
    datetime,
    PlainValidator(_read),
    WithJsonSchema(
        {
            "type": "string",
            "maxLength": _LONGEST,
            "description": f"{_FORMS.replace('a', 'A', 1)}. A time with no zone is in UTC.",
            "examples": ["10m", "2030-01-31T18:00Z"],
        }
    ),
]
