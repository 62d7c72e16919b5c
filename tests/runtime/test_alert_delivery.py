"""The alerts service on real Postgres and NATS, with real HTTP and SMTP servers to send to."""

import asyncio
import logging
import ssl
import subprocess
from contextlib import asynccontextmanager
from datetime import timedelta
from itertools import pairwise

import pytest
import sqlalchemy as sa
import yaml
from standardwebhooks import Webhook

from skybus_alerts import channels, store
from skybus_alerts.app import build_app
from skybus_shared.contracts import alerts
from skybus_shared.contracts.base import SERVER, Refusal, now
from skybus_shared.runtime.pool import Pool
from tests.rules.events import sample
from tests.system.alert_receivers import MailReceiver, SlackReceiver, WebhookReceiver
from tests.waiting import eventually


class Alerting:
    def __init__(self, settings, jetstream):
        self.file, self._settings, self._jetstream = settings.home.config_file, settings, jetstream

    def configure(self, section):
        self.file.write_text(yaml.safe_dump({"alerts": {"max_retry_seconds": 0.1, **section}}))

    @asynccontextmanager
    async def running(self):
        self.service = build_app(self._settings)
        async with self.service.running():
            yield

    async def publish(self, *events):
        for event in events:
            body, headers = event.model_dump_json().encode(), {"Nats-Msg-Id": event.id}
            await self._jetstream.publish(event.bus_subject(), body, headers=headers)
        assert await self.service.bus.worked_off("alerts", ["SKYBUS_EVENTS"], within=60)

    async def ask(self, query, **fields):
        return await self.service.bus.ask(query(**SERVER, **fields))

    async def listed(self, *, pending=False, destination=None):
        anything = {"destination": destination, "message_id": None, "after": None}
        return (await self.ask(alerts.ListAlerts, **anything, pending=pending, limit=1000)).items

    async def trouble(self, name, words):
        async def has_it():
            found = (await self.ask(alerts.ListDestinations)).items
            return next((d for d in found if d.name == name and words in (d.reason or "")), None)

        return await eventually(has_it)

    async def drained(self):
        async def is_empty():
            return not await self.listed(pending=True)

        await eventually(is_empty)


@pytest.fixture
async def alerting(settings, jetstream, monkeypatch):
    monkeypatch.setattr("skybus_alerts.handlers._LOOK_SECONDS", 0.05)
    pool = Pool(settings().database_url("alerts"), "alerts")
    async with pool.transaction() as db:
        await db.execute(sa.text("DROP SCHEMA IF EXISTS alerts CASCADE"))
    await pool.close()
    return Alerting(settings(), jetstream)


@pytest.fixture
def hook():
    with WebhookReceiver() as receiver:
        yield receiver


def failure(name="job", **more):
    return sample("job.failed", name=name, **more)


async def test_a_flood_becomes_a_few_messages_that_hold_every_alert_once(alerting, hook):
    with SlackReceiver() as slack, MailReceiver() as mail:
        slowly = {"interval_seconds": 0.4}
        destinations = {
            "hook": hook.destination(interval_seconds=0.1),
            "chat": slack.destination(**slowly),
            "mail": {"email": "ann@example.test", **slowly},
        }
        alerting.configure({"destinations": destinations, "smtp": mail.smtp()})
        history = failure().model_copy(update={"time": now() - timedelta(minutes=1)})
        async with alerting.running():
            events = [failure(f"sweep-{number}.") for number in range(150)]
            await alerting.publish(history, sample("job.succeeded"), *events)
            await alerting.drained()
            assert len(await alerting.listed()) == 3 * 150
            async with alerting.service.connection() as db:
                await db.execute(sa.text("UPDATE messages SET delivered_at = '2001-01-01'"))
                await store.forget_old(db)
            assert await alerting.listed() == []
    assert sorted(hook.events(), key=lambda event: event["time"]) == [
        event.model_dump(mode="json") for event in events
    ]
    assert sum(post.body.count(b'"summary"') for post in hook.posts) == 150
    assert max(len(post.body) for post in hook.posts) < 100_000
    assert all(later.at - sooner.at >= 0.4 for sooner, later in pairwise(slack.posts))
    texts = [message["text"] for message in slack.messages()]
    assert sum(int(t.split()[0]) if " alerts: " in t else 1 for t in texts) == 150
    bodies = "".join(message.get_content() for _, message in mail.mails)
    assert [bodies.count(event.data.name) for event in events] == [1] * 150


async def test_each_way_of_failing_is_named_and_retried_under_one_id(
    alerting, hook, caplog, monkeypatch, tmp_path
):
    caplog.set_level(logging.DEBUG)
    newer, key_file = "whsec_" + "N" * 44, tmp_path / "key"
    secrets = [hook.secret, f"file:{key_file}"]
    alerting.configure({"destinations": {"hook": hook.destination(secret=secrets)}})
    hook.stop()
    async with alerting.running():
        await alerting.publish(first := failure())
        await alerting.trouble("hook", "cannot be read: No such file")
        key_file.write_text(newer + "\n")
        await alerting.trouble("hook", "connection refused")
        hook.answer = lambda _: (302, {"Location": f"{hook.url}/elsewhere"}, "")
        hook.start()
        await alerting.trouble("hook", "302 Found")
        hook.answer = lambda _: (404, {}, f"Cannot POST {hook.url}")
        assert (await alerting.trouble("hook", "404")).reason == "it answered 404 Not Found"
        with monkeypatch.context() as patch:
            patch.setattr(channels, "SEND_SECONDS", 0)
            await alerting.trouble("hook", "no answer in 0 seconds")
        hook.answer = lambda _: (429, {"Retry-After": 600}, "rate_limited")
        paused = await alerting.trouble("hook", "429 Too Many Requests (rate_limited)")
        assert paused.next_try_at - now() > timedelta(seconds=500)
        await alerting.publish(second := failure())
        shown = await alerting.listed()
        assert [(a.status, a.reason) for a in shown] == [
            ("WAITING", paused.reason),
            ("RETRYING", paused.reason),
        ]
        hook.answer = lambda _: (204, {}, "")
        assert (await alerting.ask(alerts.RetryAlerts, destination="hook")).count == 2
        await alerting.drained()
    assert [alert["id"] for alert in hook.alerts()] == [first.id, second.id]
    tries = hook.posts[:-1]
    assert {(p.headers["webhook-id"], p.body) for p in tries} == {
        (shown[1].message_id, tries[0].body)
    }
    assert {post.path for post in hook.posts} == {f"/services/{hook.token}"}
    Webhook(newer).verify(tries[-1].body, tries[-1].headers)
    ours = [record.getMessage() for record in caplog.records]
    assert any("connection refused" in line for line in ours)
    assert not [line for line in ours if hook.token in line or hook.secret[6:] in line]


async def test_a_rejected_message_holds_up_no_other_and_can_be_discarded(alerting, hook):
    alerting.configure(hook.config(max_retry_seconds=0.1))
    hook.answer = lambda body: (400 if b"poison" in body else 200, {}, "")
    async with alerting.running():
        await alerting.publish(failure("poison"))
        await alerting.trouble("hook", "400")
        await alerting.publish(good := failure())
        await eventually(hook.alerts)
        seen = len(hook.posts)
        await eventually(lambda: len(hook.posts) > seen)
        assert (await alerting.ask(alerts.DiscardAlerts, destination="hook")).count == 1
        assert [alert.id for alert in await alerting.listed()] == [good.id]
        with pytest.raises(Refusal, match="no destination named hok"):
            await alerting.listed(destination="hok")


async def test_a_new_alert_waits_for_one_rejected_message_at_most(alerting, hook):
    async def next_message():
        """What it would send, were its interval over and every rejected message due."""
        seen = len(hook.posts)
        async with alerting.service.transaction() as tx:
            await tx.db.execute(
                sa.text("UPDATE messages SET aside_until = aside_until - '1h'::interval")
            )
            await store.change_destination(tx.db, "hook", next_at=now())
            tx.wake(store.DELIVERY, "hook")
        await eventually(is_resting)
        (post,) = hook.posts[seen:]
        return post.headers["webhook-id"]

    async def is_resting():
        (shown,) = (await alerting.ask(alerts.ListDestinations)).items
        return shown.next_try_at and shown.next_try_at - now() > timedelta(seconds=300)

    alerting.configure({"destinations": {"hook": hook.destination(interval_seconds=600)}})
    hook.answer = lambda _: (400, {}, "")
    async with alerting.running():
        await alerting.publish(failure())
        await eventually(is_resting)
        for _ in range(3):
            old = {post.headers["webhook-id"] for post in hook.posts}
            await alerting.publish(failure())
            assert [await next_message() in old for _ in range(2)] == [True, False]


async def test_a_mistake_in_the_file_loses_no_alert_even_across_a_restart(alerting, hook):
    alerting.configure(hook.config())
    async with alerting.running():
        await alerting.publish(sample("cluster.up"))
        alerting.configure(hook.config(rules=[{"when": ["job_failed", "cluster.stoped"]}]))
        await alerting.publish(by_old_rules := failure(), by_new_rules := sample("cluster.stopped"))
        await alerting.drained()
        assert [alert["id"] for alert in hook.alerts()] == [by_old_rules.id]
    async with alerting.running():
        await alerting.publish(with_no_rules := failure())
        assert "cluster.stopped?" in (await alerting.ask(alerts.ListDestinations)).config_error
        hook.stop()
        mended = hook.config(rules=[{"when": ["job_failed", "cluster.stopped"]}])
        alerting.configure(mended)
        await alerting.trouble("hook", "refused")
        alerting.configure({"destinations": {"hok": hook.destination()}})
        assert (await alerting.trouble("hook", "no such destination")).pending == 2
        hook.start()
        alerting.configure(mended)
        await alerting.drained()
    expected = [by_old_rules.id, by_new_rules.id, with_no_rules.id]
    assert [alert["id"] for alert in hook.alerts()] == expected
    assert sum(post.body.count(b'"summary"') for post in hook.posts) == 3


@pytest.fixture
def certificate(tmp_path):
    key, public = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *words.split(), *names, "-keyout", key, "-out", public], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, key)
    return context, str(public)


async def test_a_webhook_over_https_is_sent_only_to_a_host_that_is_trusted(alerting, certificate):
    with WebhookReceiver(tls=certificate[0]) as hook:
        alerting.configure(hook.config())
        async with alerting.running():
            (test,) = (await alerting.ask(alerts.SendTestAlert, destination="hook")).items
            assert "certificate is not trusted" in test.error
            alerting.configure(hook.config(ca_file=certificate[1]))
            (test,) = (await alerting.ask(alerts.SendTestAlert, destination=None)).items
    assert test.error is None
    assert [(alert["condition"], alert["event"]) for alert in hook.alerts()] == [("test", None)]


@pytest.mark.filterwarnings("ignore:Session.login_data")
async def test_mail_needs_trust_and_a_password_and_reaches_each_address_once(alerting, certificate):
    addresses = ["ann@example.test", "bob@example.test"]
    with MailReceiver(tls=certificate[0]) as mail, MailReceiver() as plain:

        def configure(smtp, **more):
            destination = {"email": addresses, "interval_seconds": 0.1}
            alerting.configure({"destinations": {"mail": destination}, "smtp": smtp, **more})

        configure(mail.smtp() | {"port": plain.port})
        async with alerting.running():
            await alerting.publish(failure())
            await alerting.trouble("mail", "STARTTLS")
            configure(mail.smtp())
            await alerting.trouble("mail", "certificate is not trusted")
            configure(mail.smtp() | {"password": "wrong"}, ca_file=certificate[1])
            await alerting.trouble("mail", "refused the username or password (535)")
            mail.unknown.add(addresses[1])
            configure(mail.smtp(), ca_file=certificate[1])
            await alerting.trouble("mail", "bob@example.test: it answered 550")
            await asyncio.to_thread(mail.stop)
            await alerting.trouble("mail", "connection refused")
            mail.unknown.clear()
            await asyncio.to_thread(mail.start)
            await alerting.drained()
    assert [recipients for recipients, _ in mail.mails] == [addresses[:1], addresses[1:]]
    assert len({message["Message-ID"] for _, message in mail.mails}) == 1
    assert not plain.mails
