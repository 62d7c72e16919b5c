"""When a managed job runs, and by when it must end."""

import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag

from skybus_shared.spec.errors import Invalid, did_you_mean, quote
from skybus_shared.spec.values import Duration, Section, duration

_DATE = re.compile(r"\s*[0-9]{4}-")
_MOMENT = "2030-01-31T18:00:00Z"
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_CRON_HINT = (
    "Write minute, hour, day of the month, month and day of the week, as in '0 3 * * *', "
    f"or one of {', '.join(_SHORTHANDS)}."
)
_MAX_CRON_LENGTH = 500


def _deadline_shape(value: object) -> str:
    is_moment = isinstance(value, datetime) or (isinstance(value, str) and _DATE.match(value))
    return "<moment>" if is_moment else "<duration>"


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
        in_utc = moment.astimezone(UTC) if moment.tzinfo else None
    except (ValueError, OverflowError):
        raise Invalid(f"{quote(value)} is not a moment", f"Write, say, {_MOMENT}.") from None
    if in_utc is None:
        hint = f"End it with Z for UTC or with an offset such as +02:00, as in {_MOMENT}."
        raise Invalid(f"{quote(value)} does not say which time zone it is in", hint)
    return in_utc


def _time_allowed(value: object) -> float:
    try:
        return duration("s")(value)
    except Invalid:
        hint = f"Write, say, 12h, or {_MOMENT}."
        raise Invalid(f"{quote(value)} is neither a duration nor a moment", hint) from None


Deadline = Annotated[
    Annotated[datetime, BeforeValidator(_moment), Tag("<moment>")]
    | Annotated[Duration, BeforeValidator(_time_allowed), Tag("<duration>")],
    Discriminator(_deadline_shape),
]


def _cron(text: str) -> str:
    from cronsim import CronSim, CronSimError

    fields = _SHORTHANDS.get(text.strip().lower(), text).split()
    if len(fields) != 5 or len(text) > _MAX_CRON_LENGTH or not text.isascii():
        raise Invalid(f"{quote(text)} is not five cron fields", _CRON_HINT)
    cron = " ".join(fields)
    try:
        first_run = next(CronSim(cron, datetime.now(UTC)), None)
    except CronSimError as error:
        raise Invalid(f"{quote(text)} has a {str(error).lower()}", _CRON_HINT) from None
    if first_run is None:
        raise Invalid(f"{quote(text)} never comes", _CRON_HINT)
    return cron


def _time_zone(name: str) -> str:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

    if name.upper() == "UTC":
        return "UTC"
    try:
        if name != "localtime":  # It would be the server's, and differ from one to the next.
            return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    hint = did_you_mean(name, available_timezones() - {"localtime"}) or "Write, say, Europe/Berlin."
    raise Invalid(f"{quote(name)} is not a time zone", hint)


class Schedule(Section):
    short_key = "cron"

    cron: Annotated[str, AfterValidator(_cron)]
    """Five fields, or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`, in quotes."""
    time_zone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    """An IANA name, such as `Europe/Berlin`."""
