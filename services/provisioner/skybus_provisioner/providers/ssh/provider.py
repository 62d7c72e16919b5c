"""The `ssh` provider."""

import asyncio
import random
import re
import time
from collections import defaultdict
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple, Self

from skybus_provisioner.providers import gpus
from skybus_provisioner.providers.protocol import (
    INSTALLATION_TAG,
    ByteStream,
    Command,
    Instance,
    Listed,
    NoCapacity,
    NodeRef,
    NodeRequest,
    ProviderContext,
    ProviderError,
    Rejected,
    Throttled,
)
from skybus_provisioner.providers.remote import own_host, survey
from skybus_provisioner.providers.remote.python import Pythons
from skybus_provisioner.providers.remote.shell import Unreachable
from skybus_provisioner.providers.remote.ssh_lines import SshLines
from skybus_provisioner.providers.remote.ssh_target import Target
from skybus_provisioner.providers.remote.survey import Probe
from skybus_provisioner.providers.ssh import sharing
from skybus_provisioner.providers.ssh.host import Ledger, SshHost
from skybus_provisioner.providers.ssh.settings import SKYPILOT_POOLS, Member, Pools, SshSettings
from skybus_provisioner.providers.ssh.sharing import Claim, Hardware, Room
from skybus_shared.contracts.base import Model, Refusal
from skybus_shared.contracts.placement import (
    OWN_ACCOUNT,
    Abilities,
    Host,
    Machine,
    Part,
    ProviderStatus,
)

_FRESH_SECONDS = 2
_HARDWARE_SECONDS = 300
_PROMISE_SECONDS = 30
_CLAIM_TRIES = 8


class Site(Model):
    """Enough to reach a node whose host has since been taken out of its pool."""

    name: str
    target: Target
    workdir: str
    identity: str
    account: str | None = None
    bookings: str | None = None

    @classmethod
    def on(cls, member: Member, identity: str) -> Self:
        kept = {key: getattr(member, key) for key in cls.model_fields.keys() - {"identity"}}
        return cls(**kept, identity=identity)


class Facts(NamedTuple):
    hardware: Hardware
    ledger: Ledger


class Promise(NamedTuple):
    """A host that was chosen for a node, so that launches at the same moment choose others."""

    identity: str
    machine: Machine
    until: float


class Watched:
    """A host, and what it last said."""

    def __init__(self, member: Member, host: SshHost) -> None:
        self.member, self.host = member, host
        self.probe = Probe(self._ask, fresh_seconds=_FRESH_SECONDS)
        self._discovered_at = 0.0

    async def _ask(self, afresh: bool) -> Facts:
        is_recent = time.monotonic() - self._discovered_at < _HARDWARE_SECONDS
        if (known := self.probe.facts) and is_recent and not afresh:
            return Facts(known.hardware, await self.host.ledger())
        hardware, ledger = await self.host.discover()
        self._discovered_at, given = time.monotonic(), self.member.settings
        hardware = hardware._replace(
            address=given.address or hardware.address,
            cpus=given.cpus or hardware.cpus,
            memory=given.memory or hardware.memory,
        )
        if given.gpus is not None:
            hardware = hardware._replace(gpus=gpus.numbered(given.gpus), gpu_trouble=None)
        return Facts(hardware, ledger)


class SshProvider:
    settings_model = SshSettings
    settle_seconds = 0.0
    call_seconds = 120.0
    boot_seconds = 60.0

    def __init__(self, context: ProviderContext) -> None:
        self._settings: SshSettings = context.settings
        self._pools, self._guard = Pools(context), own_host.guard(context)
        self._lines = SshLines(context)
        self._pythons = Pythons(context)
        self._known: dict[tuple[str, str], Watched] = {}
        self._promises: dict[str, Promise] = {}
        self._claiming: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def survey(self, regions: list[str | None], *, is_named: bool, afresh: bool) -> None:
        probes = [each.probe for each in self._all() if survey.is_among(each.member.pool, regions)]
        await survey.hear_from(probes, is_named=is_named, afresh=afresh)

    async def close(self) -> None:
        self._lines.close()

    async def check(self) -> ProviderStatus:
        if not self._settings.enabled:
            return survey.switched_off("ssh")
        watched = self._all()
        parts = [self._part(each) for each in watched]
        try:
            self._pools.skypilot_file.current()
        except Refusal as refusal:
            detail, hint = refusal.problem.detail, refusal.problem.hint
            parts.append(Part(region=SKYPILOT_POOLS, works=False, detail=detail, hint=hint))
        if not parts and self._pools.exist():
            return survey.all_are_others("ssh", "pool")
        if not parts:
            mend = "Add `ssh: {pools: {lab: {hosts: [host1, host2]}}}` to config.yaml."
            return ProviderStatus(name="ssh", enabled=False, detail="no pools", hint=mend)
        hosts = [
            host
            for each, facts in _one_of_each(watched)
            for host in _as_hosts(each.member, facts.hardware, _room(facts))
        ]
        return survey.status_of("ssh", "host", parts, hosts, Abilities(stops=True, spreads=True))

    async def choose_sites(self, requests: list[NodeRequest], taken: list[str]) -> list[str]:
        machine, pool = requests[0].machine, requests[0].region
        used = {Site.model_validate_json(site).identity for site in taken}
        for request in requests:
            self._promises.pop(request.key, None)
        for afresh in False, True:
            await self.survey([pool], is_named=True, afresh=afresh)
            fitting = [
                (each.probe.is_asking, sharing.preference(room, machine), order, each, facts)
                for order, (each, facts) in enumerate(_one_of_each(self._all()))
                if each.member.pool == pool and facts.hardware.identity not in used
                if facts.hardware.engines or not machine.image
                if (room := self._unpromised(facts)).devices_for(machine) is not None
            ]
            if len(fitting) >= len(requests):
                break
        else:
            raise NoCapacity(
                f"{len(fitting)} of its hosts have room now, for {len(requests)} nodes"
            )
        sites = []
        for request, (*_, each, facts) in zip(requests, sorted(fitting), strict=False):
            identity, member = facts.hardware.identity, each.member
            until = time.monotonic() + _PROMISE_SECONDS
            self._promises[request.key] = Promise(identity, machine, until)
            sites.append(Site.on(member, identity).model_dump_json())
        return sites

    async def launch(self, request: NodeRequest) -> Instance:
        try:
            return await self.start(request)
        except Rejected as refusal:  # Asked again, `choose_sites` may find another host.
            raise Throttled(str(refusal), retry_after=0.05) from None
        finally:
            self._promises.pop(request.key, None)

    async def start(self, request: NodeRequest) -> Instance:
        site, watched = _site(request), self._watched(request)
        if watched is None:
            why = f"{site.name} is no longer in pool {request.region}, for this workspace and user"
            raise Rejected(why, scope="zone")
        async with self._claiming[site.identity]:
            try:
                for tries in range(_CLAIM_TRIES):
                    if instance := await self._claim(watched, request):
                        return instance
                    await asyncio.sleep(random.uniform(0, 0.05 * tries))
                    await watched.probe.refresh(afresh=True)
            except Unreachable as error:
                watched.probe.fail(error)
                raise Rejected(f"{site.name}: {error}", scope="zone") from None
        raise Throttled(f"others keep taking and freeing room on {site.name}", retry_after=1)

    async def find(self, node: NodeRef) -> Instance | None:
        site, ledger = _site(node), await self._host(node).ledger()
        if found := ledger.instances().get(node.key):
            return found[1]
        if ledger.identity != site.identity:
            raise ProviderError(f"{site.name} now leads to {ledger.identity}, not {site.identity}")
        return None

    async def stop(self, node: NodeRef) -> None:
        await self._host(node).stop(node.key)
        self._outdate(node)

    async def terminate(self, node: NodeRef) -> None:
        await self._host(node).remove(node.key)
        self._outdate(node)

    async def list_owned(self, installation: str) -> list[Listed]:
        async def on(each: Watched) -> list[Listed]:
            ledger = await each.host.ledger()
            return [
                Listed(node=node, tags=claim.tags, instance=instance)
                for claim, instance in ledger.instances().values()
                if claim.tags.get(INSTALLATION_TAG) == installation
                if (node := self._as_found(each.member, ledger, claim))
            ]

        return await survey.list_all(
            {f"{e.member.pool}/{e.member.name}": on(e) for e in self._all()}
        )

    def open_stream(
        self, node: NodeRef, command: Command
    ) -> AbstractAsyncContextManager[ByteStream]:
        return self._host(node).open_stream(node.key, command)

    def _as_found(self, member: Member, ledger: Ledger, claim: Claim) -> NodeRef | None:
        """A job can write a record, so it must not choose our host, key or SSH config."""
        if not re.fullmatch(r"[\w-]{1,64}", claim.node.key):
            return None
        identity = f"{ledger.identity.rpartition('@')[0]}@{claim.hostname}"
        if identity != ledger.identity:  # Hosts that share a home list each other's nodes.
            with suppress(ValueError):
                named = self._known.get((member.pool, _site(claim.node).name))
                member = named.member if named else member
        site = Site.on(member, identity).model_dump_json()
        return NodeRef(key=claim.node.key, region=member.pool, site=site)

    async def _claim(self, watched: Watched, request: NodeRequest) -> Instance | None:
        """None if what we knew of the host was out of date."""
        machine, probe = request.machine, watched.probe
        is_start = probe.facts and any(
            c.node.key == request.key for c in probe.facts.ledger.stopped
        )
        if is_start or probe.facts is None or _room(probe.facts).devices_for(machine) is None:
            await probe.refresh(afresh=True)
        if (facts := probe.facts) is None:
            raise Rejected(f"{watched.member.name}: {probe.error}", scope="zone")
        if any(claim.node.key == request.key for claim in facts.ledger.running):
            if (found := await self.find(request)) and found.running:
                return found
            return None
        if (devices := _room(facts).devices_for(machine)) is None:
            raise NoCapacity(f"{watched.member.name} has {_describe(facts)}")
        if machine.image:
            devices = _same_devices(facts, request.key) or devices
        claim = Claim(
            node=NodeRef.model_validate(request.model_dump(include=set(NodeRef.model_fields))),
            tags=request.tags,
            hostname=facts.hardware.hostname,
            address=facts.hardware.address,
            cpus=machine.cpus,
            memory=machine.memory,
            gpus=devices,
        )
        ledger = await self._host(request).claim(claim, facts.ledger)
        self._outdate(request)
        if ledger is None:
            return None
        probe.facts = facts._replace(ledger=ledger)
        return ledger.instances()[request.key][1]

    def _all(self) -> list[Watched]:
        known, self._known = self._known, {}
        for member in self._pools.members() if self._settings.enabled else ():
            watched = known.get((member.pool, member.name))
            if watched is None or watched.member != member:
                watched = Watched(member, self._reach(member.target, member))
            self._known[member.pool, member.name] = watched
        return list(self._known.values())

    def _watched(self, node: NodeRef) -> Watched | None:
        self._all()
        site = _site(node)
        watched = self._known.get((node.region or "", site.name))
        return watched if watched and watched.member.account == site.account else None

    def _host(self, node: NodeRef) -> SshHost:
        site, watched = _site(node), self._watched(node)
        if watched is None:
            return self._reach(site.target, site)
        # One from before the pool had neighbours is booked when it is next started.
        bookings = site.bookings or watched.member.bookings
        return self._reach(watched.member.target, site.model_copy(update={"bookings": bookings}))

    def _reach(self, target: Target, at: Member | Site) -> SshHost:
        machine = self._lines.shell(target)
        return SshHost(machine, at.workdir, at.bookings, self._pythons, self._guard)

    def _outdate(self, node: NodeRef) -> None:
        identity = _site(node).identity
        for each in self._known.values():
            if each.probe.facts and each.probe.facts.hardware.identity == identity:
                each.probe.outdate()

    def _unpromised(self, facts: Facts) -> Room:
        room, claimed = _room(facts), {claim.node.key for claim in facts.ledger.running}
        for key, promise in list(self._promises.items()):
            if promise.until < time.monotonic():
                del self._promises[key]
            elif promise.identity == facts.hardware.identity and key not in claimed:
                room = room.after(promise.machine)
        return room

    def _part(self, watched: Watched) -> Part:
        part = watched.probe.part(watched.member.pool, watched.member.name, _describe)
        if facts := watched.probe.facts:
            trouble = facts.hardware.gpu_trouble
            hints = [f"GPUs are left out: {trouble}."] * bool(trouble) + facts.hardware.warnings
            return part.model_copy(update={"hint": " ".join(hints) or None})
        return part


def _site(node: NodeRef) -> Site:
    return Site.model_validate_json(node.site or "")


def _room(facts: Facts) -> Room:
    return sharing.room_on(facts.hardware, [*facts.ledger.running, *facts.ledger.others])


def _same_devices(facts: Facts, key: str) -> list[str]:
    """A container keeps the GPUs that it was made with."""
    had = next((claim.gpus for claim in facts.ledger.stopped if claim.node.key == key), [])
    if taken := set(had) - {gpu.device for gpu in _room(facts).gpus}:
        raise NoCapacity(f"its container has GPU {min(taken)}, which another node is using")
    return had


def _one_of_each(everyone: list[Watched]) -> list[tuple[Watched, Facts]]:
    """The hosts that work. One that a pool lists under two names counts once."""
    found: dict[tuple[str, str, str], tuple[Watched, Facts]] = {}
    for each in everyone:
        if facts := each.probe.facts:
            hardware = facts.hardware
            found.setdefault((each.member.pool, hardware.identity, hardware.address), (each, facts))
    return list(found.values())


def _as_hosts(member: Member, hardware: Hardware, room: Room) -> list[Host]:
    containers = ["image_id", "config.docker.run_options"] if hardware.engines else []
    host = Host(
        cloud="ssh",
        region=member.pool,
        name=member.name,
        cpus=hardware.cpus,
        memory=hardware.memory,
        free_cpus=room.cpus,
        free_memory=room.memory,
        features=["ports", *containers, *[OWN_ACCOUNT] * bool(member.account)],
    )
    return gpus.one_for_each_model(host, hardware.gpus, room.gpus)


def _describe(facts: Facts) -> str:
    hardware, room = facts.hardware, _room(facts)
    sizes = [
        f"{room.cpus:g} of {hardware.cpus:g} CPUs",
        f"{room.memory:g} of {hardware.memory:g} GB",
    ]
    for model in dict.fromkeys(gpu.model for gpu in hardware.gpus):
        free, has = (sum(gpu.model == model for gpu in of) for of in (room.gpus, hardware.gpus))
        sizes.append(f"{free} of {has} {model}")
    return f"{', '.join(sizes)} free; {' and '.join(hardware.engines) or 'no Docker or Podman'}"
