"""Asks each of a service's running replicas whether it is ready."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from urllib.parse import quote

from pydantic import JsonValue

from skybus_serve import reaching
from skybus_serve.records import Health, Record
from skybus_serve.routes import Place
from skybus_shared.contracts.base import Owned, Refusal, now
from skybus_shared.contracts.serving import Probe, Revision
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.pipe import PipeClosed
from skybus_shared.runtime.sealing import fetch_secrets
from skybus_shared.runtime.waiting import woken
from skybus_shared.spec import fill_secrets

_STATUS = re.compile(rb"HTTP/1\.[01] ([2-9][0-9][0-9])")
_MOST_READ = 256 * 1024
_REST_SECONDS = 1  # For the rest of an answer: to hang up on it would put errors in their logs.
_QUICKEST = 0.05
_SECOND_LOOK_SECONDS = 0.5
_UNPROVEN_SECONDS = 30


@dataclass
class _Patient:
    place: Place
    recipe: Revision
    probe: Probe
    was_ready: bool
    task: asyncio.Task[None] | None = None
    urged: asyncio.Event = field(default_factory=asyncio.Event)
    prove_at: float = 0


class Probes:
    def __init__(
        self, bus: Bus, config: LiveFile[Config], group: asyncio.TaskGroup, wake: Callable[[], None]
    ) -> None:
        self.health: dict[int, Health] = {}
        self._bus, self._config, self._group, self._wake = bus, config, group, wake
        self._patients: dict[int, _Patient] = {}
        self._secrets: dict[str, dict[str, str]] = {}

    def follow(self, record: Record) -> None:
        members = {m.id: m for m in record.state.members if m.place and not m.departure}
        for number, patient in list(self._patients.items()):
            if number not in members or members[number].place != patient.place:
                self._discharge(number)
        for number, member in members.items():
            assert member.place is not None
            probe = record.revisions[member.revision].probe
            if number not in self._patients:
                patient = _Patient(member.place, record.revisions[member.recipe], probe, False)
                patient.task = self._group.create_task(
                    self._tend(record.published, number, patient)
                )
                self._patients[number] = patient
            self._patients[number].probe, self._patients[number].was_ready = probe, member.is_ready
        in_use = {patient.recipe.secrets_id for patient in self._patients.values()}
        self._secrets = {key: values for key, values in self._secrets.items() if key in in_use}

    def urge(self, number: int) -> None:
        if patient := self._patients.get(number):
            patient.urged.set()

    def stop(self) -> None:
        for number in list(self._patients):
            self._discharge(number)

    def _discharge(self, number: int) -> None:
        self.health.pop(number, None)
        if task := self._patients.pop(number).task:
            task.cancel()

    async def _tend(self, owner: Owned, number: int, patient: _Patient) -> None:
        changed_at = told_at = monotonic()
        while True:
            is_well, why = await self._examine(owner, patient)
            if is_well is False and patient.was_ready:  # One miss may be a busy moment.
                await asyncio.sleep(_SECOND_LOOK_SECONDS)
                is_well, why = await self._examine(owner, patient)
            last = self.health.get(number, Health(None))
            since = (last.failing_since or now()) if is_well is False else None
            self.health[number] = Health(is_well, why, since, now())
            changed_at = monotonic() if is_well != last.is_well else changed_at
            # While it fails, a pass must see whether its time is up.
            if (is_well, why) != (last.is_well, last.why) or (since and monotonic() > told_at + 1):
                told_at = monotonic()
                self._wake()
            # Often at first, so that one that starts or recovers quickly is soon used.
            interval = patient.probe.endpoint_probe_interval_seconds
            pause = interval if is_well else min(interval, (monotonic() - changed_at) / 10)
            await asyncio.sleep(_QUICKEST)
            await woken(patient.urged, max(pause - _QUICKEST, 0))

    async def _examine(self, owner: Owned, patient: _Patient) -> tuple[bool | None, str | None]:
        probe = patient.probe
        asked = f"{'GET' if probe.post_data is None else 'POST'} {probe.path}"
        try:
            request = request_of(probe, patient.place, await self._secrets_for(owner, patient))
        except Refusal as refusal:
            return None, f"it cannot be probed: {refusal}"
        try:
            status = await self._ask(owner, patient, request)
        except TimeoutError:
            return False, f"{asked} had no answer in {probe.timeout_seconds:g} seconds"
        except Refusal as refusal:
            if "connection refused" in str(refusal):
                return False, f"nothing listens on port {patient.place.port}"
            return None, f"it cannot be probed: {refusal}"
        except (OSError, PipeClosed):
            status = None
        if status is None:
            return False, f"{asked} had no answer in HTTP"
        return (True, None) if status < 300 else (False, f"{asked} was answered with {status}")

    async def _secrets_for(self, owner: Owned, patient: _Patient) -> dict[str, str]:
        secrets_id, text = patient.recipe.secrets_id, patient.probe.model_dump_json()
        names = [n for n in patient.recipe.mould.program.secret_names or () if f"${{{n}}}" in text]
        if not (names and secrets_id):
            return {}
        if secrets_id not in self._secrets:
            self._secrets[secrets_id] = await fetch_secrets(self._bus, owner, secrets_id, names)
        return self._secrets[secrets_id]

    async def _ask(self, owner: Owned, patient: _Patient, request: bytes) -> int | None:
        place, seconds = patient.place, patient.probe.timeout_seconds
        if not self._config.last_good().serve.always_link and monotonic() >= patient.prove_at:
            if not await reaching.is_proven(place):
                patient.prove_at = monotonic() + _UNPROVEN_SECONDS
            elif streams := await reaching.connect(place):
                with closing(streams[1]):
                    streams[1].write(request)
                    return await _status(partial(streams[0].read, 2**16), seconds)
        try:
            async with reaching.tunnel(self._bus, owner, place) as pipe:
                await pipe.send(request)
                return await _status(pipe.receive, seconds)
        except Refusal as refusal:
            if refusal.problem.code == "unavailable":  # The other way may be open again.
                patient.prove_at = 0
            raise


async def _status(read: Callable[[], Awaitable[bytes]], seconds: float) -> int | None:
    answer = b""
    async with asyncio.timeout(seconds):
        while not (status := _STATUS.search(answer)):
            if len(answer) > _MOST_READ or not (data := await read()):
                return None
            answer += data
    with suppress(OSError, PipeClosed):
        async with asyncio.timeout(_REST_SECONDS):
            left = _MOST_READ
            while left > 0 and (data := await read()):
                left -= len(data)
    return int(status[1])


def request_of(probe: Probe, place: Place, secrets: dict[str, str]) -> bytes:
    def fill(value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [fill(item) for item in value]
        return fill_secrets(value, secrets) if isinstance(value, str) else value

    method, body = "GET", b""
    headers = {"host": f"localhost:{place.port}", "user-agent": "skybus-probe"}
    if probe.post_data is not None:
        method, body = "POST", json.dumps(fill(probe.post_data)).encode()
        headers["content-type"] = "application/json"
    for name, value in probe.headers.items():
        headers[name.lower()] = " ".join(fill_secrets(value, secrets).strip().splitlines())
    headers |= {"connection": "close"} | ({"content-length": str(len(body))} if body else {})
    path = quote(fill_secrets(probe.path, secrets), safe="!$%&'()*+,/:;=?@[]")
    lines = "".join(f"{name.title()}: {value}\r\n" for name, value in headers.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body
