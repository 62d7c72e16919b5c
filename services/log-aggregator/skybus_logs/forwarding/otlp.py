"""Logs over OTLP/HTTP.

The SDK's exporter is not used: it takes a redirect for success, and hides rejected records.
"""

import gzip
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.sdk.resources import OTELResourceDetector

from skybus_logs.forwarding.lines import Line, Tags
from skybus_logs.forwarding.target import Undelivered
from skybus_shared.runtime.log_config import OtlpStore

_PROTOBUF = "application/x-protobuf"
_LONGEST_SECONDS = 60
_COMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
}


class Otlp:
    def __init__(self, settings: OtlpStore, environ: Mapping[str, str]) -> None:
        def setting(name: str) -> str:
            own, shared = f"OTEL_EXPORTER_OTLP_LOGS_{name}", f"OTEL_EXPORTER_OTLP_{name}"
            return (environ.get(own) or environ.get(shared) or "").strip()

        self._url = settings.endpoint or environ.get("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")
        if not self._url and (base := setting("ENDPOINT")):
            self._url = f"{base.rstrip('/')}/v1/logs"
        if not self._url:
            raise Undelivered("set logs.otlp.endpoint, or OTEL_EXPORTER_OTLP_ENDPOINT")
        if not settings.endpoint and setting("PROTOCOL") == "grpc":
            raise Undelivered("gRPC is not spoken: set logs.otlp.endpoint to an HTTP receiver")
        self._session = requests.Session()
        self._session.headers.update(_headers(setting("HEADERS")))
        self._session.headers["Content-Type"] = _PROTOBUF
        if compress := _COMPRESSORS.get(encoding := setting("COMPRESSION").lower()):
            self._session.headers["Content-Encoding"] = encoding
        self._compress = compress
        self._authority = setting("CERTIFICATE") or True
        if certificate := setting("CLIENT_CERTIFICATE"):
            key = setting("CLIENT_KEY")
            self._session.cert = (certificate, key) if key else certificate
        self._seconds = _seconds(setting("TIMEOUT")) or 10
        self._shared = {
            **{name: str(v) for name, v in OTELResourceDetector().detect().attributes.items()},
            "service.name": "skybus-job",
            **settings.additional_tags,
        }

    def send(self, tags: Tags, lines: Sequence[Line]) -> int:
        body = self._encode(tags, lines)
        try:
            reply = self._session.post(
                self._url,
                self._compress(body, 1) if self._compress else body,
                timeout=self._seconds,
                verify=self._authority,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:  # Its words may have a password or a header.
            raise Undelivered(f"the request failed ({type(error).__name__})") from None
        if not 200 <= reply.status_code < 300:
            wait = _seconds(reply.headers.get("Retry-After", ""))
            raise Undelivered(f"it answered {reply.status_code}", wait=wait)
        if reply.headers.get("Content-Type", "").startswith("text/html"):
            raise Undelivered("it answered with a web page, so it is no OTLP receiver")
        with suppress(DecodeError):
            partly = ExportLogsServiceResponse.FromString(reply.content).partial_success
            return min(max(int(partly.rejected_log_records), 0), len(lines))
        return 0

    def _encode(self, tags: Tags, lines: Sequence[Line]) -> bytes:
        request = ExportLogsServiceRequest()
        group = request.resource_logs.add()
        for name, value in (self._shared | {f"skybus.{k}": v for k, v in tags.items()}).items():
            held = group.resource.attributes.add(key=name).value
            if isinstance(value, int):
                held.int_value = value
            else:
                held.string_value = value
        scope = group.scope_logs.add()
        scope.scope.name = "skybus"
        for offset, time, text in lines:
            record = scope.log_records.add()
            record.time_unix_nano = record.observed_time_unix_nano = time * 1000
            record.body.string_value = text
            record.attributes.add(key="skybus.offset").value.int_value = offset
        return bytes(request.SerializeToString())


def _headers(listing: str) -> dict[str, str]:
    """The SDK's parser would log a malformed one, key and all."""
    pairs = [item.partition("=") for item in listing.split(",") if item.strip()]
    if not all(sign for _, sign, _ in pairs):
        raise Undelivered("OTEL_EXPORTER_OTLP_HEADERS must be a list of name=value")
    return {unquote(name).strip(): unquote(value).strip() for name, _, value in pairs}


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return min(float(text), _LONGEST_SECONDS)
    return 0
