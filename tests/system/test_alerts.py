"""Alerts about real work, through a receiver's outage and the service's death."""

import json
import threading
from functools import partial

from tests.system.alert_receivers import SlackReceiver, WebhookReceiver
from tests.waiting import LIMIT_SECONDS, until


def test_every_alert_reaches_a_receiver_that_was_down_though_the_service_is_killed(
    bus, jobs, tmp_path
):
    skybus = bus.shell(tmp_path)
    with WebhookReceiver() as hook, SlackReceiver() as slack:
        bus.start("alerts")
        backlog = partial(bus.consumer, "alerts", "SKYBUS_EVENTS")
        until(lambda: not ((left := backlog()).num_pending or left.num_ack_pending))
        section = hook.config()
        section["destinations"]["chat"] = slack.destination()
        bus.configure(sim={"enabled": True}, alerts=section)
        hook.stop()
        tests = json.loads(skybus("alerts", "test", "-o", "json", code=1).out)
        assert {t["destination"]: t["error"] for t in tests} == {
            "chat": None,
            "hook": "connection refused",
        }

        plain, _ = bus.finish(bus.launch("dev", "run: exit 3"))
        bus.client.down("dev")
        until(lambda: bus.client.alerts.destinations()[1].status == "FAILING")
        shown = skybus("alerts", "--pending", "--to", "hook").out
        assert "RETRYING" in shown
        assert "Job 1 on cluster dev failed" in shown
        assert "connection refused" in shown

        bus.kill("alerts")
        late = jobs.launch("deadline: 2s\nestimated_duration: 1s\nrun: sleep 1000")
        failed = jobs.finish(jobs.launch("run: exit 4"))
        assert until(lambda: jobs.job(late)["deadline_risk"])
        assert [job.id for job in bus.client.jobs.queue(deadline_at_risk=True)] == [late]

        # It dies again with a message sent, and no answer to it.
        arrived, killed = threading.Event(), threading.Event()
        hook.answer = lambda _: (arrived.set(), killed.wait(LIMIT_SECONDS), (200, {}, ""))[-1]
        hook.start()
        bus.start("alerts")
        assert arrived.wait(LIMIT_SECONDS)
        bus.kill("alerts")
        killed.set()
        bus.start("alerts")
        until(lambda: len(hook.alerts()) == 3 and not bus.client.alerts.list(pending=True))

        assert {(alert["condition"], alert["event"]["subject"]) for alert in hook.alerts()} == {
            ("job_failed", plain.uid),
            ("job_failed", failed["uid"]),
            ("deadline_at_risk", jobs.job(late)["uid"]),
        }
        first, repeat = hook.posts[:2]
        assert (first.headers["webhook-id"], first.body) == (
            repeat.headers["webhook-id"],
            repeat.body,
        )
        told = "".join(message["text"] for message in slack.messages())
        assert all(alert["summary"] in told for alert in hook.alerts())
        public = [
            shown,
            *(bus.http.get(f"/v1/alerts{path}").text for path in ("", "/destinations")),
            *(log.read_text() for log in bus.folder.glob("*.log")),
            *(message.data.decode() for message in bus.stream("SKYBUS_EVENTS")),
        ]
        for secret in hook.token, slack.token, hook.secret[6:]:
            assert not [text for text in public if secret in text]
