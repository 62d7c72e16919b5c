"""Logs in CloudWatch Logs: a stream for each log, and a JSON event for each line."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypedDict

from skybus_logs import ordering
from skybus_logs.forwarding.lines import Line, Tags
from skybus_logs.forwarding.target import Undelivered
from skybus_shared.runtime import aws_session
from skybus_shared.runtime.log_config import AwsStore

# What PutLogEvents takes.
MAX_EVENTS = 10_000
MAX_BYTES = 1_048_576
BYTES_AN_EVENT = 26
MAX_SPAN_MS = 24 * 3600 * 1000
OLDEST_MS = 13 * MAX_SPAN_MS  # It rejects what is 14 days old.


class Event(TypedDict):
    timestamp: int
    message: str


def batches(tags: Tags, lines: Sequence[Line], now_ms: int) -> Iterator[list[Event]]:
    """An event is dated no earlier than CloudWatch allows. Its `time` stays true. Pure."""
    batch: list[Event] = []
    size, stamp = 0, now_ms - OLDEST_MS
    for offset, when, text in lines:
        stamp = max(stamp, min(when // 1000, now_ms))
        own = {"message": text, "time": ordering.moment(when).isoformat(), "offset": offset}
        message = json.dumps(tags | own, ensure_ascii=False, separators=(",", ":"))
        cost = len(message.encode()) + BYTES_AN_EVENT
        is_full = len(batch) == MAX_EVENTS or size + cost > MAX_BYTES
        if batch and (is_full or stamp - batch[0]["timestamp"] >= MAX_SPAN_MS):
            yield batch
            batch, size = [], 0
        batch.append({"timestamp": stamp, "message": message})
        size += cost
    if batch:
        yield batch


def stream_name(prefix: str, tags: Tags) -> str:
    """Only from names that have no `:` or `*`. The uid tells apart clusters of one name."""
    numbered = (
        f"{name}-{tags[name]}" for name in ("job", "task", "attempt", "rank") if name in tags
    )
    place = tags["workspace"], tags.get("cluster", "cluster")
    return prefix + "/".join(map(str, (*place, *numbered, str(tags["uid"])[:16])))


class CloudWatch:
    def __init__(self, settings: AwsStore, environ: Mapping[str, str]) -> None:
        try:
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise Undelivered("boto3 is missing: install skybus[aws] on the server") from None
        self._settings, self._errors = settings, (BotoCoreError, ClientError)
        if settings.credentials_file:  # It is meant, whatever else the environment has.
            environ = {k: v for k, v in environ.items() if k not in aws_session.VARIABLES}
            environ["AWS_SHARED_CREDENTIALS_FILE"] = settings.credentials_file
        config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, read_timeout=30)
        url = settings.endpoint or aws_session.endpoint(environ, "cloudwatch-logs")
        try:
            sts = aws_session.endpoint(environ, "sts")
            session = aws_session.sign_in(environ, settings.profile, sts=sts, instance_role=True)
            if not (region := settings.region or session.region_name):
                raise Undelivered("set logs.aws.region")
            self._client = session.client("logs", region, endpoint_url=url, config=config)
        except (aws_session.NoCredentials, *self._errors) as error:
            raise Undelivered(_in_words(error)) from None

    def send(self, tags: Tags, lines: Sequence[Line]) -> int:
        stream = {
            "logGroupName": self._settings.log_group_name,
            "logStreamName": stream_name(self._settings.log_stream_prefix, tags),
        }
        events = batches(self._settings.additional_tags | tags, lines, time.time_ns() // 10**6)
        try:
            return sum(self._put(stream, batch) for batch in events)
        except self._errors as error:
            raise Undelivered(_in_words(error)) from None

    def _put(self, stream: dict[str, str], events: list[Event]) -> int:
        try:
            reply = self._client.put_log_events(**stream, logEvents=events)
        except self._client.exceptions.ResourceNotFoundException:
            self._create(stream)
            reply = self._client.put_log_events(**stream, logEvents=events)
        ends: dict[str, int] = reply.get("rejectedLogEventsInfo", {})
        first = max(ends.get("tooOldLogEventEndIndex", 0), ends.get("expiredLogEventEndIndex", 0))
        return len(events) - len(events[first : ends.get("tooNewLogEventStartIndex")])

    def _create(self, stream: dict[str, str]) -> None:
        known: Any = self._client.exceptions
        with suppress(known.ResourceAlreadyExistsException):
            try:
                self._client.create_log_stream(**stream)
            except known.ResourceNotFoundException:
                if not self._settings.auto_create_group:
                    raise
                with suppress(known.ResourceAlreadyExistsException):
                    self._client.create_log_group(logGroupName=stream["logGroupName"])
                self._client.create_log_stream(**stream)


def _in_words(error: BaseException) -> str:
    """Not AWS's own message, which can quote the signed request with its token."""
    if isinstance(answer := getattr(error, "response", None), dict):
        return f"{getattr(error, 'operation_name', 'AWS')} answered {answer['Error'].get('Code')}"
    return str(error) if isinstance(error, aws_session.NoCredentials) else type(error).__name__
