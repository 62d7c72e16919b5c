"""How every flag takes a time: as an age, or as a date."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

_AGE = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw]?)")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_OLDEST = timedelta(days=36_500)


def when(text: str, zone: tzinfo | None = None) -> datetime | timedelta:
    """A click type. An age stays one, so that it is counted back by the server's clock."""
    text = text.strip().lower()
    if age := _AGE.fullmatch("0" if text == "now" else text):
        return timedelta(seconds=min(float(age[1]) * _SECONDS[age[2]], _OLDEST.total_seconds()))
    try:
        moment = datetime.fromisoformat(text.upper())
        moment = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        forms = "an age such as 30m, 12h or 7d, nor a time such as 2030-01-31 or '2030-01-31 18:00'"
        raise ValueError(f"{text!r} is neither {forms}.") from None
    if moment.year < 1970:
        raise ValueError(f"{text!r} is before 1970.")
    return moment


def when_in_utc(text: str) -> datetime | timedelta:
    """For costs, whose days are UTC's. Elsewhere a time is local, as those that are shown are."""
    return when(text, UTC)
