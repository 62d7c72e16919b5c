"""OpenTelemetry's standard settings. One that cannot be honoured is named, and never quoted."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanProcessor, sampling

if TYPE_CHECKING:
    import requests

_EXPORTER = "OTEL_EXPORTER_OTLP_"
_SAMPLERS = [
    f"{parent}{kind}"
    for parent in ("", "parentbased_")
    for kind in ("always_on", "always_off", "traceidratio")
]


class _Rule(NamedTuple):
    accepts: Callable[[str], object]
    wanted: str
    stops_export: bool = True


def _one_of(*choices: str, stops_export: bool = True) -> _Rule:
    return _Rule(lambda value: value.lower() in choices, " or ".join(choices), stops_export)


def _like(pattern: str, wanted: str, *, stops_export: bool = True) -> _Rule:
    return _Rule(re.compile(pattern).fullmatch, wanted, stops_export)


_COUNT = _like(r"0*[1-9]\d*", "a whole number above 0")
_FILE = _Rule(os.path.isfile, "the absolute path of a file")
_PAIR = r"\s*[-\w.!#$%&'*+^`|~]+\s*=[ !#-+\--:<-\[\]-~]*"
_OF_EXPORTER = {
    "PROTOCOL": _one_of("http/protobuf"),
    "ENDPOINT": _like(r"https?://[^\s/]+\S*", "an http:// or https:// URL"),
    "HEADERS": _like(f"{_PAIR}(,{_PAIR})*,?", "name=value pairs, URL-encoded, with commas between"),
    "COMPRESSION": _one_of("gzip", "deflate", "none"),
    "TIMEOUT": _like(r"\d+(\.\d+)?", "a number"),
    **dict.fromkeys(("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"), _FILE),
}
_OTHERS = {
    "OTEL_TRACES_EXPORTER": _one_of("otlp", "none"),
    "OTEL_TRACES_SAMPLER": _one_of(*_SAMPLERS),
    "OTEL_BSP_SCHEDULE_DELAY": _COUNT,
    "OTEL_BSP_MAX_QUEUE_SIZE": _COUNT,
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": _COUNT,
    "OTEL_SDK_DISABLED": _one_of("true", "false", stops_export=False),
    "OTEL_METRICS_EXPORTER": _one_of("prometheus", "none", stops_export=False),
    "OTEL_LOGS_EXPORTER": _one_of("console", "none", stops_export=False),
    "OTEL_PROPAGATORS": _like(
        r"(tracecontext|baggage|none)(\s*,\s*(tracecontext|baggage))*",
        "tracecontext, baggage or none",
        stops_export=False,
    ),
    "OTEL_CONFIG_FILE": _like("", "unset", stops_export=False),
}
_RATIO = _like(r"0?\.\d+|0|1(\.0*)?", "a number from 0 to 1")


class Verdict(NamedTuple):
    exports: bool
    warnings: list[str]


def judge(environ: Mapping[str, str]) -> Verdict:
    """A mistake costs the export, and not the server: these are often set for other programs."""
    given = {name: value.strip() for name, value in environ.items() if value.strip()}
    if given.get("OTEL_SDK_DISABLED", "").lower() == "true":
        given = {name: given[name] for name in given.keys() & {"OTEL_PROPAGATORS"}}
    rules = dict(_OTHERS)
    exporter = given.get("OTEL_TRACES_EXPORTER", "").lower()
    has_endpoint = any(f"{_EXPORTER}{own}ENDPOINT" in given for own in ("", "TRACES_"))
    if is_asked := exporter != "none" and bool(exporter or has_endpoint):
        for ending, rule in _OF_EXPORTER.items():
            own = f"{_EXPORTER}TRACES_{ending}"
            rules[own if own in given else _EXPORTER + ending] = rule
    if given.get("OTEL_TRACES_SAMPLER", "").lower().endswith("ratio"):
        rules["OTEL_TRACES_SAMPLER_ARG"] = _RATIO
    broken = {n: rule for n, rule in rules.items() if n in given and not rule.accepts(given[n])}
    warnings = [
        f"{name} must be {rule.wanted}, so "
        + ("no traces are exported." if rule.stops_export else "it has no effect.")
        for name, rule in broken.items()
    ]
    return Verdict(is_asked and not any(rule.stops_export for rule in broken.values()), warnings)


@cache
def verdict() -> Verdict:
    return judge(os.environ)


def set_aside_unusable() -> None:
    """Before FastAPI is imported, which would die of a propagator that is not installed."""
    if any(warning.startswith("OTEL_PROPAGATORS") for warning in verdict().warnings):
        del os.environ["OTEL_PROPAGATORS"]


@cache
def exporter() -> SpanProcessor | None:
    if not verdict().exports:
        return None
    # Imported here: protobuf is slow to load, and most standalone servers export nothing.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    try:
        return BatchSpanProcessor(OTLPSpanExporter(session=_session()))
    except ValueError as error:
        verdict().warnings.append(f"No traces are exported: {error}")
        return None


def _session() -> "requests.Session | None":
    """Left to itself, requests prefers REQUESTS_CA_BUNDLE to the collector's own authority."""
    import requests

    names = f"{_EXPORTER}TRACES_CERTIFICATE", f"{_EXPORTER}CERTIFICATE"
    if not (authority := next(filter(None, map(os.environ.get, names)), None)):
        return None

    class Trusting(requests.Session):  # type: ignore[misc]
        def merge_environment_settings(self, *arguments: Any, **options: Any) -> Any:
            merged = super().merge_environment_settings(*arguments, **options)
            return {**merged, "verify": authority}

    return Trusting()


def resource(service: str) -> Resource:
    """`skybus.service` tells the services apart when OTEL_SERVICE_NAME gives them one name."""
    ours = {"service.name": service, "service.namespace": "skybus", "skybus.service": service}
    return Resource.create(ours).merge(OTELResourceDetector().detect())


class ExportSampler(sampling.Sampler):
    """The sampler of the settings chooses what is exported. `skybus trace` still gets the rest."""

    def __init__(self, chooser: sampling.Sampler) -> None:
        self._chooser = chooser

    def should_sample(self, *arguments: Any, **options: Any) -> sampling.SamplingResult:
        result = self._chooser.should_sample(*arguments, **options)
        if result.decision is not sampling.Decision.DROP:
            return result
        attributes = options.get("attributes", arguments[4] if arguments[4:] else None)
        return sampling.SamplingResult(
            sampling.Decision.RECORD_ONLY, attributes, result.trace_state
        )

    def get_description(self) -> str:
        return self._chooser.get_description()
