"""What may go into a support bundle."""

import json
import logging

import pytest

from skybus_shared import masking
from skybus_shared.home import Home
from skybus_shared.runtime import json_logs

SECRET = "hunter2tuna"


def test_a_message_keeps_its_shape_ids_and_names_and_no_other_text():
    sent = {
        "name": "dev",
        "job_uid": "abc",
        "version": 3,
        "run": f"curl -u {SECRET}",
        "a_field_of_next_year": [SECRET],
        "envs": {"name": SECRET, "MY_id": SECRET, "PIN": 1234},
        "shares": [{"rank": 0, "run_env": {"status": SECRET}}],
        "source": f"https://me:{SECRET}@host",
        "reason": SECRET,
        f"password:{SECRET}": None,
    }
    assert masking.message(sent) == {
        "name": "dev",
        "job_uid": "abc",
        "version": 3,
        "run": "***",
        "a_field_of_next_year": ["***"],
        "envs": {"name": "***", "MY_id": "***", "PIN": "***"},
        "shares": [{"rank": 0, "run_env": {"status": "***"}}],
        "source": "***",
        "reason": "***",
        "***9": None,
    }


TEXTS = {
    "a known secret": (f"no such user {SECRET}.", "no such user ***."),
    "a login": ("at postgres://me:p@ss/w@db:5432/x failed", "at postgres://***@db:5432/*** failed"),
    "a webhook": ("'https://hooks.test/T0/B0/abc?x=y'", "'https://hooks.test/***'"),
    "a plain address": ("serving at http://127.0.0.1:80", "serving at http://127.0.0.1:80"),
    "a header": ("sent Bearer abc.def, twice", "sent Bearer ***, twice"),
    "an assignment": ("HF_TOKEN=abc failed", "HF_TOKEN=*** failed"),
    "an access key": ("AKIA" + "ABCD" * 4 + " is unknown", "*** is unknown"),
    "a long key": ("got " + "f" * 64, "got ***"),
    "an id": ("node " + "f" * 32, "node " + "f" * 32),
    "a private key": ("-----BEGIN X-----\nabc\n-----END X-----\nis bad", "***\nis bad"),
}


@pytest.mark.parametrize(("text", "scrubbed"), TEXTS.values(), ids=list(TEXTS))
def test_sentences_are_scrubbed(text, scrubbed):
    assert masking.Scrubber([SECRET, "at"])({"reason": [text]}) == {"reason": [scrubbed]}


def test_a_config_that_cannot_be_read_is_not_quoted_and_its_values_are_still_known(tmp_path):
    home = Home(tmp_path)
    home.config_file.write_text(f"a: 1\nb: {{password: {SECRET}\n")
    assert masking.config(home.config_file) == {"unreadable": "SpecError", "lines": [2]}
    assert masking.Scrubber.for_installation(home, {})(f"near {SECRET}") == "near ***"


def logged(logger, *arguments):
    try:
        raise ExceptionGroup(SECRET, [KeyError(f"{SECRET}\nSwordfish: {SECRET}")])
    except ExceptionGroup as error:
        failure = type(error), error, error.__traceback__
    record = logging.LogRecord(logger, logging.ERROR, "", 0, arguments[0], arguments[1:], failure)
    return json.loads(json_logs._JsonFormatter().format(record))


LINES = {
    "our words": (
        logged("skybus_x", "%s of %d: %r", "stop", 2, OSError(SECRET)),
        "stop of 2: OSError",
    ),
    "a value that is no plain word": (logged("skybus_x", "bad: %s", [SECRET]), "bad: ***"),
    "a library's words": (logged("asyncio", f"lost {SECRET}"), "***"),
    "Postgres": ({"logger": "postgres", "message": f'ERROR:  bad "{SECRET}"'}, 'ERROR:  bad "***"'),
    "a row from Postgres": ({"logger": "postgres", "message": f"DETAIL:  ({SECRET})"}, "***"),
    "a crash": ({"logger": "services", "message": f"KeyError: {SECRET}"}, "***"),
}


@pytest.mark.parametrize(("line", "message"), LINES.values(), ids=list(LINES))
def test_a_log_line_keeps_only_our_own_words(line, message):
    assert SECRET in str(line)
    shown = masking.log_line(line)
    assert shown["message"] == message
    assert SECRET not in str(shown)
    if "exception" in line:
        assert [row.rpartition(" ")[2] for row in shown["exception"]] == [
            "logged",
            "ExceptionGroup",
        ]


def test_the_log_itself_leaves_out_the_row_that_postgres_quotes():
    error = ValueError(f"violates a constraint\nDETAIL:  Failing row contains ({SECRET}).")
    record = logging.LogRecord(
        "skybus", logging.ERROR, "", 0, "failed", (), (ValueError, error, None)
    )
    line = json.loads(json_logs._JsonFormatter().format(record))
    assert line["exception"] == "ValueError: violates a constraint"


def test_nor_does_a_message_quote_that_row_or_a_collectors_path():
    error = ValueError(f"violates a constraint\nDETAIL:  Failing row contains ({SECRET}).")
    for text, kept in (
        (repr(error), "ValueError('violates a constraint"),
        (f"Max retries exceeded with url: /{SECRET} (refused)", "Max retries exceeded (refused)"),
    ):
        assert logged("any", "%s", text)["message"] == kept
