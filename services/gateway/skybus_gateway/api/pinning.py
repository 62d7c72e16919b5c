"""What the gateway learns of a task's volumes beforehand. The provisioner has the last word."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from skybus_gateway.api.context import Call
from skybus_gateway.translation import volume_mounts
from skybus_shared import pinning
from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.contracts.plans import MakePlan
from skybus_shared.contracts.volumes import ListServicesVolumes, ListVolumes, Volume, spell_users
from skybus_shared.spec import Task

Ask = Callable[[Any], Awaitable[Any]]


async def pinned(ask: Ask, question: MakePlan) -> tuple[MakePlan, list[str]]:
    """With each task at its volumes' place. Also returns what to warn of."""
    names = pinning.names_in(mount for task in question.tasks for mount in task.volumes)
    known = await _known(ask, question, names)
    tasks = [pinning.pinned(task, known) for task in question.tasks]
    warnings = [
        f"Volume {volume.name} has one writer at a time, and {spell_users(volume.used_by)} has it."
        for volume in known.values()
        if volume.has_one_writer and volume.used_by
    ]
    return question.model_copy(update={"tasks": tasks}), warnings


async def require_shared(call: Call, tasks: Sequence[Task], writers: str) -> None:
    """For clusters that must all be up at once: all but one would wait for ever."""
    named = Counter(n for task in tasks for n in pinning.names_in(volume_mounts.mounts_of(task)))
    twice = sorted(name for name, count in named.items() if count > 1)
    for volume in (await _known(call.ask, call.caller, twice)).values():
        if volume.has_one_writer:
            raise pinning.only_one_writer(volume, writers)


async def deleted_under(call: Call, service: str) -> list[str]:
    """Those that any of its revisions names. A service that is away holds up no write."""
    ask = partial(call.gateway.service.bus.ask, patience=0)
    with suppress(Refusal):
        needs = await ask(ListServicesVolumes(**call.caller.ownership(), of_service=service))
        known = await _known(ask, call.caller, list(needs.by_name))
        return [name for name in needs.by_name if name not in known]
    return []


async def _known(ask: Ask, asker: Owned, names: list[str]) -> dict[str, Volume]:
    if not names:
        return {}
    if len(names) > 1000:
        raise Refusal("too-large", "One file's tasks may name 1,000 volumes.")
    page = await ask(ListVolumes(**asker.ownership(), names=names))
    return {volume.name: volume for volume in page.items}
