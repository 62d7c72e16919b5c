from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import parse_qs, urlsplit

import pytest
from pydantic import TypeAdapter, ValidationError

from skybus import Client
from skybus._cli.times import when, when_in_utc
from skybus_gateway.api import times

NOW = datetime(2030, 1, 31, 18, tzinfo=UTC)
read = TypeAdapter(times.Moment).validate_python


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(times, "now", lambda: NOW)


def as_the_server_reads(given):
    url = Client("http://127.0.0.1:1", "token")._transport.url("/events", {"since": given})
    return read(parse_qs(urlsplit(url).query)["since"][0])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("now", NOW),
        ("90", NOW - timedelta(seconds=90)),
        ("1.5h", NOW - timedelta(minutes=90)),
        ("2w", NOW - timedelta(days=14)),
        ("5000w", datetime(1970, 1, 1, tzinfo=UTC)),
        ("2030-01-31", NOW.replace(hour=0)),
        ("2030-01-31T19:00+01:00", NOW),
        ("2999-01-01T00:00Z", datetime(2999, 1, 1, tzinfo=UTC)),
    ],
)
def test_a_time_means_the_same_to_the_api_the_sdk_and_the_command(text, moment):
    assert read(text) == as_the_server_reads(text) == moment
    assert as_the_server_reads(when_in_utc(text)) == moment


def test_a_datetime_keeps_its_zone_and_without_one_is_local():
    assert as_the_server_reads(NOW.astimezone(timezone(timedelta(hours=5)))) == NOW
    local = NOW.astimezone().replace(tzinfo=None)
    assert as_the_server_reads(local) == when(local.isoformat()) == NOW


@pytest.mark.parametrize(
    "text", ["", "yesterday", "-5m", "2030-13-01", "1969-12-31", "0001-01-01T00:00+05:00", "9" * 41]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ValidationError, match=r"an age such as|outside the years"):
        read(text)
    with pytest.raises(ValueError, match=r"an age such as|before 1970"):
        when(text)
