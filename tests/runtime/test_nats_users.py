"""What each service's NATS user is refused, on a real NATS with the accounts that we ship."""

import asyncio
import logging
from contextlib import AsyncExitStack
from importlib import import_module

import nats
import pytest

from skybus_shared.contracts.base import SERVER, Refusal
from skybus_shared.contracts.requests import RevealSecrets
from skybus_shared.home import Home
from skybus_shared.runtime import nats_rights, topology
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.nats_rights import COMMANDS, DEAD_LETTERS, EVENTS, LOGS, RIGHTS, TRACES
from skybus_shared.runtime.settings import Settings
from skybus_shared.runtime.topology import TopologyError
from skybus_standalone import preparing
from skybus_standalone.packages import PACKAGES
from tests.waiting import eventually

STREAMS = COMMANDS, EVENTS, LOGS, DEAD_LETTERS, TRACES
NOBODY_PUBLISHES = [
    *(
        f"$JS.API.STREAM.{verb}.{stream}"
        for verb in ("CREATE", "UPDATE", "PURGE", "DELETE", "SNAPSHOT", "RESTORE")
        for stream in STREAMS
    ),
    *(f"$JS.API.STREAM.MSG.{verb}.{s}" for verb in ("GET", "DELETE") for s in STREAMS[:3]),
    f"$JS.API.STREAM.DELETE.{nats_rights.PUBLIC_EVENTS}",
    *(f"$JS.API.CONSUMER.CREATE.{stream}.{user}" for stream in STREAMS for user in RIGHTS),
    *(f"$JS.API.CONSUMER.DELETE.{stream}.{user}" for stream in STREAMS for user in RIGHTS),
]
# Each subject, and all who may publish on it.
SENDERS = {
    "skybus.cmd.provisioner.terminate_cluster": {"gateway"},
    "skybus.cmd.provisioner.assign_attempt": {"job-controller"},
    "skybus.cmd.job-controller.record_progress": {"provisioner"},
    "skybus.cmd.job-controller.submit_job": {"gateway", "serve-controller"},
    "skybus.qry.gateway.reveal_secrets": {"provisioner", "serve-controller", "load-balancer"},
    "skybus.qry.provisioner.set_budget": {"gateway"},
    "skybus.evt.job.succeeded": {"job-controller"},
    "skybus.evt.usage.ended": {"provisioner"},
    "skybus.log.chunk": {"provisioner"},
    "skybus.lb.route": {"serve-controller"},
    "skybus.tun.open.node": {"gateway", "serve-controller", "load-balancer"},
    "skybus.dlq.billing": {"billing"},
    f"$JS.API.STREAM.MSG.GET.{DEAD_LETTERS}": {"gateway"},
    f"$JS.API.CONSUMER.MSG.NEXT.{COMMANDS}.provisioner": {"provisioner"},
    f"$JS.API.CONSUMER.MSG.NEXT.{EVENTS}.billing": {"billing"},
    f"$JS.ACK.{COMMANDS}.optimizer.1.1.1.1.0": {"optimizer"},
    **{subject: set() for subject in NOBODY_PUBLISHES},
}
LISTENERS = {
    **{subject: set() for subject in (">", "skybus.>", "skybus.cmd.>", "_in.>", "$JS.API.>")},
    "skybus.cmd.provisioner.launch_cluster": set(),
    "skybus.qry.gateway.reveal_secrets": {"gateway"},
    "_in.provisioner.>": {"provisioner"},
    "skybus.tun.node.*": {"provisioner"},
    "skybus.lb.route": {"load-balancer"},
}


@pytest.fixture
def own_users(backends, tmp_path):
    environ = backends.environment() | {"SKYBUS_SECRET_KEY": "a key for tests"}
    return Settings(Home(tmp_path), "only", environ)


@pytest.mark.parametrize("user", RIGHTS)
async def test_a_service_is_refused_what_is_not_its_own(backends, jetstream, user):
    refused = set()

    async def note(error):
        words = str(error).split()
        refused.add((words[4], words[6].strip('"')))

    async with await nats.connect(backends.url_for(user), error_cb=note) as connection:
        for subject in SENDERS:
            await connection.publish(subject)
        for subject in LISTENERS:
            await connection.subscribe(subject)
        await connection.publish("the.end")
        await eventually(lambda: ("publish", "the.end") in refused)
    assert refused == {
        ("publish", "the.end"),
        *(("publish", subject.lower()) for subject in SENDERS if user not in SENDERS[subject]),
        *(("subscription", each.lower()) for each in LISTENERS if user not in LISTENERS[each]),
    }


async def test_a_denial_is_an_error_that_names_the_subject(own_users, caplog, monkeypatch):
    monkeypatch.setattr(RevealSecrets, "seconds", 0.05)
    query = RevealSecrets(**SERVER, secrets_id="any", public_key=b"", names=None)
    denial = "NATS denies its user billing the subject skybus.qry.gateway.reveal_secrets"
    bus = Bus(own_users.nats("billing"), "billing")
    await bus.connect()
    try:
        assert bus.denial is None
        with pytest.raises(Refusal, match=denial) as refusal:
            await bus.ask(query, patience=60)
    finally:
        await bus.close()
    assert "skybus admin nats-accounts" in refusal.value.problem.hint
    assert bus.denial == denial
    assert [r.levelno for r in caplog.records if denial in r.getMessage()] == [logging.ERROR]


async def test_init_makes_the_consumers_that_services_need_and_cannot_make(
    own_users, jetstream, monkeypatch
):
    async def verify(service):
        async with AsyncExitStack() as stack:
            await service.bus.connect()
            stack.push_async_callback(service.bus.close)
            filters = topology.consumer_filters(service.name, service.inbox.handlers)
            await topology.verify(service.bus.client.jetstream(), service.name, filters)
            return filters

    def build(name):
        return import_module(f"{PACKAGES[name]}.app").build_app(own_users)

    with monkeypatch.context() as patch:
        patch.setattr(topology, "PATIENCE_SECONDS", 0)
        with pytest.raises(TopologyError, match=r"billing's .* missing\. Run .*skybus run init"):
            await verify(build("billing"))
    await asyncio.gather(*(preparing.create_streams(own_users) for _ in range(3)))
    monkeypatch.setattr(topology, "PATIENCE_SECONDS", 0)
    for name in PACKAGES:
        filters = await verify(build(name))
        assert name == "alerts" or filters == nats_rights.consumers_of(name)

    await topology.declare(jetstream, "billing", {EVENTS: ["skybus.evt.older.*"]})
    with pytest.raises(TopologyError, match=r"does not take skybus\.evt\.usage"):
        await verify(build("billing"))


async def test_replicas_on_one_server_are_refused(own_users, jetstream):
    environ = {**own_users.environ, "SKYBUS_NATS_REPLICAS": "3"}
    with pytest.raises(TopologyError, match="non-clustered"):
        await preparing.create_streams(Settings(own_users.home, "only", environ))
