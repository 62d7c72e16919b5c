"""Scripts in a real `sh`, the waits of a survey, and the sharing of a host."""

import asyncio
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_provisioner.providers.gpus import numbered
from skybus_provisioner.providers.protocol import NodeRef
from skybus_provisioner.providers.remote import shell, survey
from skybus_provisioner.providers.remote.ssh_target import Target
from skybus_provisioner.providers.slurm.login import own_shell
from skybus_provisioner.providers.ssh.sharing import Claim, Hardware, room_on
from skybus_shared.contracts.placement import Machine

SH = own_shell(os.environ)


@pytest.mark.parametrize(
    "text", ["", 'it\'s $(false) `x` "q"', "a\nb\\n\\c\\0101%s", "grüße 日本\t"]
)
async def test_text_reaches_a_script_as_text(text):
    assert await shell.run(SH, shell.variables(given=text) + 'printf %s "$given"') == text


async def test_a_failure_has_its_status_and_last_words():
    with pytest.raises(shell.ScriptFailed, match="no room") as failure:
        await shell.run(SH, "echo no room >&2; exit 4")
    assert failure.value.status == 4
    with pytest.raises(shell.ScriptFailed, match="not now"):
        async with shell.stream(SH, "echo not now; exit 1", "cat"):
            pass


async def test_a_place_that_was_silent_is_not_waited_for_and_is_heard_again():
    back = asyncio.Event()

    async def silent(afresh):
        await back.wait()
        return "back"

    async def prompt(afresh):
        return "here"

    dead, live = (survey.Probe(ask, fresh_seconds=0) for ask in (silent, prompt))
    dead.was_silent = True
    await survey.hear_from([dead, live], is_named=True, afresh=False)
    assert [probe.part("p", None, str).works for probe in (dead, live)] == [None, True]
    back.set()
    await dead.refresh()
    assert (dead.facts, dead.was_silent) == ("back", False)


@pytest.mark.parametrize(
    ("written", "parts"),
    [
        ("gpu1", ("usual", "gpu1", None)),
        ("me@corp@gpu1:2222", ("me@corp", "gpu1", 2222)),
        ("[2001:db8::1]:22", ("usual", "2001:db8::1", 22)),
        ("me@2001:db8::1", ("me", "2001:db8::1", None)),
    ],
)
def test_how_a_host_may_be_written(written, parts):
    target = Target(host="", user="usual").named(written)
    assert (target.user, target.host, target.port) == parts


NODES = st.tuples(st.sampled_from([0.1, 1, 3]), st.sampled_from(["A", "B"]), st.integers(0, 3))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(NODES, max_size=12))
def test_nothing_on_a_host_is_booked_twice(wanted):
    hardware, claims = Hardware("me@h", "h", 8, 8, numbered({"A": 4, "B": 2}), []), []
    for size, model, count in wanted:
        gpus = {model: count} if count else None
        machine = Machine(cloud="ssh", cpus=size, memory=size, accelerators=gpus)
        if (devices := room_on(hardware, claims).devices_for(machine)) is not None:
            assert [hardware.gpus[int(device)].model for device in devices] == [model] * count
            place = {"node": NodeRef(key="k"), "tags": {}, "hostname": "h", "address": "h"}
            claims.append(Claim(**place, cpus=size, memory=size, gpus=devices))
    devices = [device for claim in claims for device in claim.gpus]
    assert len(devices) == len(set(devices))
    assert sum(claim.cpus for claim in claims) < 8.001
    assert claims or not wanted or wanted[0][1:] == ("B", 3)
