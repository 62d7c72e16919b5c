"""The OTEL settings, a node's steps as spans, and a request's time as phases."""

import json
import threading
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.util.re import parse_env_headers

from skybus._cli import waterfall
from skybus._diagnostics import Trace
from skybus._resources import parse
from skybus_gateway.diagnostics import phases
from skybus_provisioner.links.steps import newly_done
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.diagnostics import Span
from skybus_shared.runtime import otlp, telemetry
from skybus_shared.runtime.telemetry import Tracing

TO = {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}
# The settings; whether traces are exported; the one that is named in a warning.
SETTINGS = {
    "nothing set": ({}, False, None),
    "blank, as Compose passes it": ({"EXPORTER_OTLP_ENDPOINT": ""}, False, None),
    "an endpoint": (TO, True, None),
    "the default endpoint, when asked": ({"TRACES_EXPORTER": "otlp"}, True, None),
    "switched off": (TO | {"TRACES_EXPORTER": "none"}, False, None),
    "the SDK switched off": (TO | {"SDK_DISABLED": "TRUE"}, False, None),
    "the SDK switched off in other words": (TO | {"SDK_DISABLED": "1"}, True, "SDK_DISABLED"),
    "another exporter": ({"TRACES_EXPORTER": "zipkin"}, False, "TRACES_EXPORTER"),
    "gRPC": (TO | {"EXPORTER_OTLP_PROTOCOL": "grpc"}, False, "EXPORTER_OTLP_PROTOCOL"),
    "gRPC, with nowhere to send": ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, False, None),
    "gRPC for all but traces": (
        TO | {"EXPORTER_OTLP_PROTOCOL": "grpc", "EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"},
        True,
        None,
    ),
    "no scheme": ({"EXPORTER_OTLP_ENDPOINT": "collector:4318"}, False, "EXPORTER_OTLP_ENDPOINT"),
    "headers": (TO | {"EXPORTER_OTLP_HEADERS": "a=Basic eA==, b=c%20d"}, True, None),
    "a header as HTTP writes it": (
        TO | {"EXPORTER_OTLP_HEADERS": "Authorization: hunter2"},
        False,
        "EXPORTER_OTLP_HEADERS",
    ),
    "a ratio": (TO | {"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": ".5"}, True, None),
    "a percentage": (
        TO | {"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": "50"},
        False,
        "TRACES_SAMPLER_ARG",
    ),
    "an unknown sampler": (TO | {"TRACES_SAMPLER": "xray"}, False, "TRACES_SAMPLER"),
    "metrics over OTLP": (TO | {"METRICS_EXPORTER": "otlp"}, True, "METRICS_EXPORTER"),
}


@pytest.mark.parametrize(("values", "exports", "named"), SETTINGS.values(), ids=list(SETTINGS))
def test_a_setting_is_honoured_or_named(values, exports, named):
    verdict = otlp.judge({f"OTEL_{name}": value for name, value in values.items()})
    assert verdict.exports is exports
    assert [each.split()[0] for each in verdict.warnings] == ([f"OTEL_{named}"] if named else [])
    assert "hunter2" not in str(verdict)


def at(seconds):
    return datetime.fromtimestamp(1000 + seconds, UTC)


MARKS = [("files", 1001), ("restore", 1002), ("setup", 1003), ("run", 1005), ("save", 1009)]
REPORTS = [
    (MARKS[:count], Progress(phase=phase, started_at=at(0)))
    for count, phase in enumerate((Phase.FILES, Phase.FILES, Phase.SETUP, Phase.RUN, Phase.SAVE), 1)
]
LAST = MARKS, Progress(phase=Phase.RUN, outcome="succeeded", started_at=at(0), ended_at=at(10))


@given(st.sets(st.integers(0, len(REPORTS) - 1)))
@settings(derandomize=True, database=None)
def test_each_step_is_a_span_once_whichever_reports_arrive(arrived):
    heard = [([], Progress()), *(REPORTS[index] for index in sorted(arrived)), LAST, LAST]
    done = [
        (each.step, each.end - each.start)
        for (_, known), (marks, news) in pairwise(heard)
        for each in newly_done(marks, known, news, now=2000)
    ]
    assert done == [
        ("start", 1),
        ("files", 1),
        ("restore", 1),
        ("setup", 2),
        ("run", 4),
        ("save", 1),
    ]


def test_a_clock_that_is_ahead_puts_no_step_in_the_future():
    *_, run, save = newly_done(MARKS, Progress(), LAST[1], now=500)
    assert (run.end - run.start, save.end) == (4, 500)


def span(name, start, end, error=None, parent="call", **details):
    fields = {"started_at": at(start), "seconds": end - start, "error": error, "details": details}
    return Span(id=f"{name}{start}", parent_id=parent, service="s", name=name, **fields)


CALL = span("POST", 0, 60, parent=None, request="r").model_copy(update={"id": "call"})
PLANNED = [span("LaunchCluster", 1, 2), span("UsePlan", 3, 4)]
UP = [
    *PLANNED,
    span("create machine", 4, 10),
    span("open link", 20, 22),
    span("link is up", 22, 23),
]
# The spans after the call; when the request ended; its phases.
TRACES = {
    "its service is down": ([], 9, "gateway 9"),
    "a machine that has yet to boot": (UP[:3], 50, "gateway 1, plan 2, create 7, boot 40"),
    "a launch": (
        [
            *UP,
            span("SubmitJob", 24, 25),
            span("node: start", 26, 27, then="setup"),
            span("node: setup", 27, 40, then="run"),
            span("node: run", 40, 90),
        ],
        25,
        "gateway 1, plan 2, create 7, boot 10, link 3, queue 4, setup 13, run 50",
    ),
    "a refusal and a second try": (
        [*PLANNED, span("create machine", 4, 6, "Rejected"), span("create machine", 9, 10)],
        10,
        "gateway 1, plan 5, create 4",
    ),
    "sshd is not listening yet": (
        [*UP, span("open link", 11, 12, "OSError")],
        23,
        "gateway 1, plan 2, create 7, boot 9, link 4",
    ),
    "the slower node counts": (
        [
            span("node: setup", 1, 3, then="wait"),
            span("node: wait", 3, 9, then="run"),
            span("node: setup", 1, 8, then="wait"),
        ],
        1,
        "gateway 1, setup 7, wait 1",
    ),
    "a link that is opened again the next day": (
        [*UP, span("node: start", 23, 24, then="run"), span("open link", 9000, 9001)],
        23,
        "gateway 1, plan 2, create 7, boot 10, link 3, queue 1",
    ),
    "a cancel": ([span("CancelJobs", 1, 2)], 11, "gateway 1, other 10"),
}


@pytest.mark.parametrize(("spans", "until", "expected"), TRACES.values(), ids=list(TRACES))
def test_time_is_shared_out_among_phases(spans, until, expected):
    found = phases.phases_of([CALL, *spans], 1000 + until)
    assert ", ".join(f"{phase.name} {phase.seconds:g}" for phase in found) == expected


def test_a_step_that_has_begun_and_not_ended_is_named():
    begun = [span("node: start", 1, 2, then="setup")]
    assert phases.unfinished_step(begun) == "setup"
    assert phases.unfinished_step([*begun, span("node: setup", 2, 3, "failed")]) is None


def test_the_waterfall_folds_what_is_alike_and_shows_routine_only_if_it_matters():
    spans = [
        CALL,
        span("JobEvent", 1, 2),
        span("reconcile queue", 2, 32),
        span("AnswerRequest", 3, 4, "KeyError"),
        *(span("create machine", 30 + n, 55 + n, node=n, infra="sim") for n in range(6)),
    ]
    fields = {"started_at": at(0).isoformat(), "seconds": 60}
    trace = parse(Trace, fields | {"spans": [each.model_dump(mode="json") for each in spans]})
    assert list(waterfall.span_lines(trace, 64, everything=False)) == [
        "   START     TOOK  SERVICE  SPAN",
        "    0 ms       1m  s        POST                      ==========",
        "  2.00 s  30.00 s  s        reconcile queue           =====",
        "  3.00 s   1.00 s  s        AnswerRequest [KeyError]  =",
        " 30.00 s  30.00 s  s        create machine (6 times)       =====",
    ]
    assert len(list(waterfall.span_lines(trace, 64, everything=True))) == 1 + len(spans)


@pytest.mark.parametrize(
    ("variables", "kept", "exported"),
    [
        ({}, 1, True),
        ({"TRACES_SAMPLER": "always_off"}, 1, False),
        ({"SDK_DISABLED": "true"}, 0, None),
    ],
)
async def test_a_sampler_leaves_spans_for_skybus_trace(monkeypatch, variables, kept, exported):
    for name, value in (variables | {"SERVICE_NAME": "ours"}).items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    tracing, stored = Tracing("gateway"), []

    class Stream:
        async def publish(self, subject, body, **headers):
            stored.extend(json.loads(body))

    with suppress(KeyError), tracing.span("try", f"00-{'a' * 32}-{'b' * 16}-01", {"n": 1}) as made:
        raise KeyError("hunter2")
    await tracing.keeper.flush(Stream())
    assert [(row["error"], row["details"]) for row in stored] == [("KeyError", {"n": 1})] * kept
    if kept:
        assert made.get_span_context().trace_flags.sampled is exported
        assert "hunter2" not in made.to_json()
        names = [made.resource.attributes[key] for key in ("service.name", "skybus.service")]
        assert names == ["ours", "gateway"]


@given(st.lists(st.text('ab=,; \t"\\%é:', max_size=4), min_size=1, max_size=3))
@settings(derandomize=True, database=None, max_examples=300)
def test_headers_that_we_accept_are_none_that_the_exporter_would_quote_in_the_log(values):
    headers = ",".join(f"name={value}" for value in values)
    environ = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_HEADERS": headers}
    if otlp.judge(environ).exports:
        with mock.patch("opentelemetry.util.re._logger") as log:
            assert "name" in parse_env_headers(headers, liberal=True)
        log.warning.assert_not_called()


def test_a_collector_that_is_down_does_not_hold_up_a_stop(monkeypatch):
    gave_up = threading.Event()
    retrying = SimpleNamespace(shutdown=lambda: gave_up.wait(10) or gave_up.set())
    monkeypatch.setattr(otlp, "exporter", lambda: retrying)
    monkeypatch.setattr(telemetry, "_FLUSH_SECONDS", 0.01)
    telemetry.flush_traces()
    assert not gave_up.is_set()
    gave_up.set()
