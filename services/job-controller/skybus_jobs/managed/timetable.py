"""When a schedule next fires. Pure."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from skybus_shared.contracts.managed import Timetable


def next_after(timetable: Timetable, moment: datetime) -> datetime | None:
    """As cron has it, a time that summer time skips or repeats fires once."""
    firings = CronSim(timetable.cron, moment.astimezone(ZoneInfo(timetable.time_zone)))
    later = (firing.astimezone(UTC) for firing in firings)
    return next((firing for firing in later if firing > moment), None)
