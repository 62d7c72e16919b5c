"""The generated pages are what the code says, and nothing public lacks a description."""

import re
from fnmatch import fnmatchcase

import click
import pytest
from pydantic import BaseModel

from docs.generator import api, cli, keys, variables
from docs.generator.__main__ import DOCS, PAGES
from docs.generator.markdown import Undescribed

STREAMS = "COMMANDS DEAD_LETTERS EVENTS LOGS PUBLIC_EVENTS TRACES"
FOR_SCRIPTS = """CHECKPOINT_DIR HOOK_EVENT HOST_HOME INPUTS_DIR JOBGROUP_NAME JOB_RANK
    MANAGED_JOB_ID NODE_RANK NUM_GPUS_PER_NODE PEERS_FILE SERVE_PORT TASK_ID"""
BETWEEN_OUR_PROCESSES = "GIT_PASSWORD GIT_URL_PASSWORD GIT_USER HOST_KEY ORIGIN SERVE_BELL"
PREFIXES = "NATS TLS"
NO_SETTINGS = f"{STREAMS} {FOR_SCRIPTS} {BETWEEN_OUR_PROCESSES} {PREFIXES}".split()


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == PAGES[name](), "run `make docs`"


class Inner(BaseModel):
    told: int = 1
    """It has one."""
    untold: int = 2


class Outer(BaseModel):
    inner: list[Inner]
    """So has this."""


def test_a_key_with_no_description_is_refused():
    found = keys.keys_of(Outer)
    assert next(found) == ("inner", "list", "required", "So has this.")
    assert next(found) == ("inner[].told", "integer", "`1`", "It has one.")
    with pytest.raises(Undescribed, match=r"Inner\.untold"):
        next(found)


def test_a_flag_with_no_description_is_refused(monkeypatch):
    command = click.Command("new", params=[click.Option(["--untold"])], help="It has one.")
    monkeypatch.setattr(cli, "skybus", click.Group(commands=[command]))
    with pytest.raises(Undescribed, match="--untold of skybus new"):
        cli.page()


def test_a_route_with_no_description_is_refused():
    with pytest.raises(Undescribed, match="list_things"):
        api._cells({"operationId": "list_things", "responses": {"200": {}}})


def test_the_variables_are_those_in_the_source():
    files = (
        file
        for packages in ("client/skybus", "shared/skybus_*", "services/*/skybus_*")
        for file in DOCS.parent.glob(f"{packages}/**/*.py")
    )
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    named = set(re.findall(r"\bSKYBUS_[A-Z_]*[A-Z]\b", source))
    listed = " ".join([*variables.OF_CLIENTS, *variables.OF_SERVERS]).split()
    known = [*listed, *(f"SKYBUS_{name}" for name in NO_SETTINGS)]
    assert {name for name in named if not any(fnmatchcase(name, k) for k in known)} == set()
    put_together = "*", "<SERVICE>", "_CERT_FILE", "_KEY_FILE"
    whole = [name for name in listed if not any(part in name for part in put_together)]
    assert [name for name in whole if name not in source] == []
