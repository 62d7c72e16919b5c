"""The table of NATS rights says what the services' code sends, no less and no more."""

import re
from pathlib import Path

import pytest

from skybus_serve.routes import ListRoutes
from skybus_shared.contracts.base import Command, Event, Query
from skybus_shared.contracts.events import catalogue
from skybus_shared.runtime import nats_accounts, nats_rights
from skybus_shared.runtime.nats_access import NatsAccess
from skybus_shared.runtime.nats_rights import BALANCER, RIGHTS

ROOT = Path(__file__).parents[2]


def descendants(model):
    for child in model.__subclasses__():
        yield child
        yield from descendants(child)


catalogue()  # It loads every contract.
SUBJECTS = {
    model.__name__: model.route
    for model in (*descendants(Command), *descendants(Query), *descendants(Event), ListRoutes)
    # Tests have messages of their own, and a few go to one replica, on a subject of its own.
    if model.__module__.startswith("skybus_")
    and hasattr(model, "route")
    and "bus_subject" not in vars(model)
}


def source_of(user):
    folder = ROOT / "services" / ("serve-controller" if user == BALANCER else user)
    files = (f for f in folder.rglob("*.py") if (f.parent.name == "balancer") == (user == BALANCER))
    text = re.sub(r"^class \w+", "", "".join(map(Path.read_text, files)), flags=re.MULTILINE)
    return text.replace("fetch_secrets(", "RevealSecrets(")


@pytest.mark.parametrize("user", RIGHTS)
def test_a_service_may_send_the_messages_that_it_makes_and_no_others(user):
    source, allowed = source_of(user), set(nats_rights.may_publish(user))
    made = set(re.findall(r"\b([A-Z]\w+)(?:\(|\.about\(|\.to\()", source))
    needed = {SUBJECTS[name] for name in made & SUBJECTS.keys()}
    needed = {subject for subject in needed if not subject.startswith(f"skybus.qry.{user}.")}
    assert needed - allowed == set(), "add these to runtime/nats_rights.py, and `make accounts`"

    named = {SUBJECTS[name] for name in SUBJECTS.keys() & re.findall(r"\w+", source)}
    of_the_runtime = {"skybus.cmd.gateway.answer_request", "skybus.evt.dead_letter.*"}
    granted = {each for each in allowed if re.match(r"skybus\.(cmd|qry|evt)\.[^*]", each)}
    assert granted - named - of_the_runtime == set()


def test_only_those_who_use_secrets_may_ask_for_them():
    subject = "skybus.qry.gateway.reveal_secrets"
    askers = {user for user in RIGHTS if subject in nats_rights.may_publish(user)}
    assert askers == {"provisioner", "serve-controller", BALANCER}


def test_the_accounts_file_is_current():
    assert (ROOT / "deploy/nats/accounts.conf").read_text() == nats_accounts.render(), (
        "run `make accounts`"
    )


@pytest.mark.parametrize(
    ("text", "servers"),
    [
        ("host", ["nats://host"]),
        ("nats://u:p@a:1,b:2", ["nats://u:p@a:1", "nats://u:p@b:2"]),
        ("tls://u:p@a:1, tls://[::1]:2,", ["tls://u:p@a:1", "tls://u:p@[::1]:2"]),
        ("nats://u:p@a:1,nats://u:q@b:2", ["nats://u:p@a:1", "nats://u:q@b:2"]),
    ],
)
def test_a_url_may_name_several_servers(text, servers):
    assert NatsAccess.read({"URL": text}, "URL").servers == servers


@pytest.mark.parametrize("text", [",", "http://a", "nats://u:hunter2@a:port", "nats://u:hunter2@"])
def test_a_bad_url_is_refused_without_its_password(text):
    with pytest.raises(ValueError, match="URL must be nats://USER") as refusal:
        NatsAccess.read({"URL": text}, "URL")
    assert "hunter2" not in str(refusal.value)
