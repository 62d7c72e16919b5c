"""Which events raise alerts, how they are worded, and what config.yaml may say."""

import json
import re
from datetime import timedelta
from email import message_from_bytes, policy
from email.utils import format_datetime
from pathlib import Path

import pytest
import yaml

from skybus_alerts import matching, wording
from skybus_alerts.channels import mail, posting, slack
from skybus_alerts.records import Letter, Notice
from skybus_alerts.settings import AlertSettings
from skybus_gateway.events import asyncapi
from skybus_shared.contracts.base import now
from skybus_shared.contracts.events import catalogue, types_matching, types_matching_any
from skybus_shared.runtime.alert_config import CONDITIONS, Alerts
from tests.rules.events import sample

ROOT = Path(__file__).parents[2]
TYPES = [name.removeprefix("skybus.") for event in catalogue() for name in event.types]
URL = "https://hooks.example.test/T0PSECRET"
KEY = "whsec_T0PSECRET" + "A" * 34 + "="
HOSTILE = (
    "<!channel> *b* <http://x|y> & \r\nBcc: e@x.test\u2028\u202e\x1b[2J =?utf-8?q?=0D=0AX:_1?= é"
)


def test_every_event_in_the_source_is_in_the_catalogue_and_the_document_and_has_verbs():
    sources = [path for top in ("shared", "services") for path in (ROOT / top).rglob("*.py")]
    nouns = [
        noun for path in sources for noun in re.findall(r'Event,\s+noun="(\w+)"', path.read_text())
    ]
    messages = asyncapi.document("1", ("http", "here"), "there")["components"]["messages"]
    assert sorted(nouns) == [event.noun for event in catalogue()] == list(messages)
    assert [event.noun for event in catalogue() if not (event.types and event.__doc__)] == []


def test_every_type_can_be_a_rule_and_has_words():
    for kind in TYPES:
        rules = Alerts(destinations={"a": {"slack": URL}}, rules=[{"when": kind}])
        assert matching.destinations_of(sample(kind), rules) == {"a"}
        assert "7" in wording.summary_of(sample(kind))
    assert tuple(matching.CONDITION_TYPES) == CONDITIONS
    assert all(map(types_matching_any, matching.CONDITION_TYPES.values()))


def test_a_pattern_is_a_noun_a_type_or_has_stars():
    assert types_matching("usage") == {"skybus.usage.started", "skybus.usage.ended"}
    assert types_matching("skybus.job.failed") == {"skybus.job.failed"}
    assert types_matching("*.preempted") == {"skybus.capacity.preempted"}
    assert len(types_matching("*")) == len(TYPES)


RULES = [
    {"when": ["job_failed", "budget"], "to": "chat"},
    {"when": "job_failed", "to": ["chat", "pager"], "workspaces": "prod"},
    {"when": "skybus.cluster.*", "users": ["bob"]},
]
ROUTES = {
    "a managed job fails": (sample("managed_job.failed_setup"), {"chat"}),
    "a plain job fails in production": (sample("job.failed", workspace="prod"), {"chat", "pager"}),
    "a replica fails": (sample("job.failed", managed_by="service chat"), set()),
    "one task of a sweep fails": (sample("task.failed"), set()),
    "a job is cancelled": (sample("job.cancelled"), set()),
    "a budget refuses": (sample("budget.refused"), {"chat"}),
    "a budget recovers": (sample("budget.ok"), set()),
    "no rule has the condition": (sample("gpu.idle"), set()),
    "bob's cluster": (sample("cluster.up", owner="bob"), {"chat", "pager"}),
    "ann's cluster": (sample("cluster.up"), set()),
}


@pytest.mark.parametrize(("event", "expected"), ROUTES.values(), ids=list(ROUTES))
def test_where_an_event_goes(event, expected):
    destinations = dict.fromkeys(("chat", "pager"), {"slack": URL})  # noqa: RUF024
    assert (
        matching.destinations_of(event, Alerts(destinations=destinations, rules=RULES)) == expected
    )


SUMMARIES = [
    ("job.failed", {"name": "a", "reason": "{why}"}, "Job 7 (a) on cluster 7 failed: {why}"),
    ("managed_job.failed_no_resource", {}, "Managed job 7 failed (no resource)"),
    ("managed_job.deadline_at_risk", {"deadline_risk": "late"}, "may miss its deadline: late"),
    ("budget.warning", {"name": "ml", "reason": "$80"}, "Budget ml is near its limit: $80"),
    ("gpu.idle", {}, "7 of its GPUs idle since 2030-01-31 18:00 UTC, and costs $7.00 an hour"),
    ("stray.found", {"cloud": "sim"}, "Machine 7 on sim has leaked"),
    ("dead_letter.added", {"error": "KeyError"}, "now dead letter 7: KeyError"),
    ("service.failed", {"name": "chat"}, "Service chat failed"),
    ("pool.failed", {"name": "warm"}, "Pool warm failed"),
]


@pytest.mark.parametrize(("kind", "data", "words"), SUMMARIES)
def test_with_no_rules_each_condition_goes_everywhere_in_words(kind, data, words):
    event = sample(kind, **data)
    assert matching.destinations_of(event, Alerts(destinations={"a": {"slack": URL}})) == {"a"}
    assert words in wording.summary_of(event)


def letter(count, reason=HOSTILE):
    summary = wording.summary_of(sample("job.failed", reason=reason))
    return Letter(
        "msg_1", now(), [Notice("1", "job_failed", summary, "a\nb", "w", now(), None)] * count
    )


def test_users_text_stays_text_in_slack_and_a_digest_is_short():
    message = json.loads(slack.payload(letter(1)))
    assert not re.search("[<>\r\u2028\u202e\x1b]", message["text"])
    assert "&lt;!channel&gt; *b* &lt;http://x|y&gt; &amp; Bcc:" in message["text"]
    assert message["text"].count("\n") == 1
    assert (message["mrkdwn"], message["link_names"], message["unfurl_links"]) == (False,) * 3
    digest = json.loads(slack.payload(letter(1000, "&" * 100_000)))["text"]
    assert digest.startswith("1000 alerts: 1000 job_failed\n")
    assert digest.endswith("And 990 more: skybus alerts --message msg_1")
    assert len(digest) < 40_000  # Where Slack cuts a message off.


def test_users_text_stays_text_in_mail():
    sent = mail.compose(letter(1), "bus@example.test", ["ann@example.test"]).as_bytes()
    message = message_from_bytes(sent, policy=policy.default)
    assert sent.isascii()
    assert not {"Bcc", "X"} & set(message)
    assert message["Subject"].isprintable()
    assert "Bcc: e@x.test" in message["Subject"]
    assert message.get_content_type() == "text/plain"
    assert "=?utf-8?q?=0D=0AX:_1?= é" in message.get_content()


def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour():
    headers = ["7", "", "soon", "-1", "²", "9" * 5000, "99999", "Mon, 01 Jan 2001 00:00:00 GMT"]
    assert list(map(posting.retry_after, headers)) == [7, 0, 0, 0, 0, 0, 3600, 0]
    assert 500 < posting.retry_after(format_datetime(now() + timedelta(minutes=10))) <= 600


def to(destination):
    return f"alerts: {{destinations: {{a: {destination}}}}}"


def mailed(more):
    return f"alerts: {{smtp: {{host: a, sender: a@b, username: u, {more}}}}}"


def ruled(rule):
    return f"alerts: {{destinations: {{chat: {{slack: '{URL}'}}}}, rules: [{rule}]}}"


MISTAKES = {
    to(f"{{webhook: '{URL}'}}"): "needs a 'secret'",
    to(f"{{webhook: '{URL}', secret: T0PSECRET}}"): "expected whsec_",
    to(f"{{slack: '{URL}', webhook: '{URL}', secret: {KEY}}}"): "exactly one of",
    to(f"{{slack: '{URL}', secret: {KEY}}}"): "only for a webhook",
    to("{slack: hooks.example.test/T0PSECRET}"): "expected an http",
    to(f"{{slack: '{URL} '}}"): "expected an http",
    to(f"{{slak: '{URL}'}}"): "Did you mean 'slack'?",
    to(f"{{slack:{URL}}}"): "unknown key 'slack:...'",
    to(f"'{URL}'"): "expected a map",
    to(f"{{slack: ['{URL}']}}"): "expected text",
    to("{email: ann@example.test}"): "needs 'smtp'",
    to('{email: "a@x.test\\nBcc: b@x.test"}'): "one plain address",
    f"alerts: {{destinations: {{'{URL}': {{}}}}}}": "expected up to 63 letters",
    ruled("{when: job_faild}"): "Did you mean 'job_failed'?",
    ruled("{when: job.faild}"): "Did you mean job.failed?",
    ruled("{when: []}"): "at least 1 item",
    ruled("{to: chats}"): "Did you mean 'chat'?",
    ruled(f"{{to: '{URL}'}}"): "expected up to 63 letters",
    ruled("{workspaces: prod}"): "no workspace is named prod",
    mailed("security: none, password: T0PSECRET"): "in the clear",
    mailed("password:T0PSECRET"): "'password:...'",
    f"sim: {{alerts: {{destinations: {{a: {{slack: '{URL}'}}}}}}}}": "belongs under alerts",
    "alert: {}": "Did you mean 'alerts'?",
    "alerts:\ndestinations: {}": "belongs under alerts",
    f"alerts: {{destinations: {{a: {{slack: '{URL}": "invalid YAML",
}


@pytest.mark.parametrize(("text", "complaint"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_named_without_the_secret_near_it(tmp_path, text, complaint):
    (path := tmp_path / "config.yaml").write_text(text)
    _, mistake = AlertSettings(path).read()
    assert mistake.startswith("config.yaml:")
    assert complaint in mistake
    assert "T0PSECRET" not in mistake


def test_a_file_that_is_being_saved_keeps_its_destinations(tmp_path):
    (path := tmp_path / "config.yaml").write_text(to(f"{{slack: '{URL}'}}"))
    before, _ = (file := AlertSettings(path)).read()
    path.write_text("")
    after, mistake = file.read()
    assert after.destinations
    assert after == before
    assert "empty or missing" in mistake


def test_the_example_in_the_docs_is_read_whatever_is_wrong_with_other_sections(tmp_path):
    example = (ROOT / "docs/alerts.md").read_text().split("```yaml\n")[1].split("```")[0]
    text = f"jobs_per_node: many\n{example}".replace("\n", "\r\n")
    (path := tmp_path / "config.yaml").write_text(text, encoding="utf-8-sig")
    settings, mistake = AlertSettings(path).read()
    assert mistake is None
    assert list(settings.destinations) == list(yaml.safe_load(example)["alerts"]["destinations"])
    assert "hooks.slack.com" not in repr(settings) + settings.model_dump_json()
