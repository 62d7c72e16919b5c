"""The part of a cloud's provider that does not depend on the cloud."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import timedelta
from importlib.util import find_spec
from typing import ClassVar, Literal, NamedTuple

from skybus_provisioner.providers.protocol import (
    ByteStream,
    Command,
    Instance,
    NoCapacity,
    NodeRef,
    NodeRequest,
    ProviderContext,
    ProviderError,
    Rejected,
    at_address,
)
from skybus_provisioner.providers.remote import python, survey
from skybus_provisioner.providers.remote.shell import Unreachable
from skybus_provisioner.providers.remote.ssh_lines import SshLines
from skybus_provisioner.providers.remote.ssh_target import Pinned, Target
from skybus_provisioner.providers.remote.survey import Probe
from skybus_provisioner.providers.vm import boot
from skybus_provisioner.providers.vm.calling import Memo, Tenancy
from skybus_provisioner.providers.vm.keys import Keys
from skybus_provisioner.providers.vm.settings import VmSettings
from skybus_provisioner.providers.vm.sites import Site
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import Endpoint
from skybus_shared.contracts.placement import Abilities, Offer, Part, ProviderStatus, Reservation

_RESERVATIONS_FRESH_SECONDS = 20
_STALE_STOCK_SECONDS, _STOCK_WAIT_SECONDS = 300, 3
_BOOTING = timedelta(minutes=5)
_NAMED = 4  # Regions.
_KNOCK_SECONDS = 20
_KNOCK_PAUSE_SECONDS = 0.2, 1.5  # At first, and at the longest.


class NotSignedIn(Rejected):
    """The credentials are missing, wrong or have run out."""


class Forbidden(Rejected):
    """They are good, but do not allow this."""


class Account(NamedTuple):
    who: str
    zones: dict[str, dict[str, str]] | None  # A region with no zones has an empty map.
    reservations: Sequence[Reservation] = ()
    offers: Sequence[Offer] = ()  # In place of the price list.
    disk_price: float | None = None


class Findings(NamedTuple):
    """Of an audit, in one region."""

    missing: list[str]  # Permissions.
    gpu_quota: dict[str, float] | None  # None if it cannot be read.
    cpu_quota: float | None = None


class Door(NamedTuple):
    instance: Instance
    address: str | None  # At which the server reaches it.
    network: str = ""
    port: int = 22
    why_shut: str = "it has no public address yet"  # While it has no `address`.


class VmProvider(ABC):
    name: ClassVar[str]
    title: ClassVar[str]  # As its vendor spells it.
    sdk_modules: ClassVar[tuple[str, ...]] = ()
    variables: ClassVar[tuple[str, ...]] = ()
    site_model: type[Site] = Site
    abilities: Abilities  # With the default settings. An instance may have others.
    unlocked_by: ClassVar[dict[str, str]] = {}  # Abilities, and the setting that each takes.
    sign_in_hint: ClassVar[str]
    quota_hint: ClassVar[str]
    fresh_seconds = 600.0  # For how long what `_describe_account` says is used.
    call_seconds = 180.0
    boot_seconds = 900.0

    def __init__(self, context: ProviderContext) -> None:
        self._common: VmSettings = context.settings
        self.settle_seconds = self._common.listing_lag_seconds
        self._context = context
        self._keys, self._lines = Keys(context), SshLines(context)
        self._pythons = python.Pythons(context)
        self._memo, self._tenancy = Memo(), Tenancy()
        self._probe = self._new_probe()
        self._last_heard: Account | None = None

    @abstractmethod
    def _has_credentials(self) -> bool:
        """From files and variables alone."""

    @abstractmethod
    async def _describe_account(self, afresh: bool) -> Account: ...

    async def _examine(self, regions: list[str]) -> dict[str, Findings]:
        """For a cloud that tells of permissions or quotas."""
        return {}

    @abstractmethod
    async def _door(self, node: NodeRef, *, mend: bool) -> Door | None:
        """With `mend`, it first makes again whatever the way in may be missing."""

    async def survey(self, regions: list[str | None], *, is_named: bool, afresh: bool) -> None:
        if self._why_off() is None:
            if self._probe.error and not (self._probe.was_silent or self._probe.is_asking):
                self._probe = self._new_probe()  # The user may just have signed in.
            probe = self._probe
            is_stale = time.monotonic() - probe.asked_at > _STALE_STOCK_SECONDS
            if is_stale and probe.facts and probe.facts.offers:
                await asyncio.wait([probe.refresh()], timeout=_STOCK_WAIT_SECONDS)
            # First contact also loads the SDK, and a plan needs the zones, so it is waited for.
            await survey.hear_from([probe], is_named=True, afresh=False)

    async def check(self) -> ProviderStatus:
        """A cloud that does not answer stays enabled, since a launch there waits for it."""
        account = self._last_heard = self._probe.facts or self._last_heard
        error = self._probe.error
        status = self._why_off() or ProviderStatus(
            name=self.name,
            enabled=not isinstance(error, Rejected),
            detail=str(error) if error else account.who if account else "it has credentials",
            zones=account.zones if account else None,
            reservations=list(account.reservations) if account else [],
            offers=self._allowed_offers(account.offers) if account else [],
            disk_price=account.disk_price if account else None,
        )
        if status.lacks is None and isinstance(error, NotSignedIn | Forbidden):
            status = self._lacking(status, error)
        return status.model_copy(update={"abilities": self.abilities})

    async def audit(self, regions: list[str | None]) -> ProviderStatus:
        if self._why_off() is None:
            self._probe = self._new_probe()
            await self._probe.refresh(afresh=True)
        status = await self.check()
        if not status.enabled or self._probe.error:
            return status.model_copy(update={"enabled": False})
        asked = [region for region in status.zones or () if survey.is_among(region, regions)]
        if status.zones and not asked:
            detail = f"no such region is open to it; it has {', '.join(status.zones)}"
            return status.model_copy(update={"enabled": False, "detail": detail})
        try:
            findings = await self._examine(asked)
        except (NotSignedIn, Forbidden) as error:
            return self._lacking(status, error)
        return self._judge(status, findings, is_named=all(r not in (None, "*") for r in regions))

    async def close(self) -> None:
        self._lines.close()

    @asynccontextmanager
    async def open_stream(self, node: NodeRef, command: Command) -> AsyncIterator[ByteStream]:
        """A machine that is booting is tried time after time, to have it as soon as it is up."""
        site, began = self.site_model.of(node), time.monotonic()
        checks = self._before_link(site)
        line = f"exec {python.words_of(command)}"
        async with AsyncExitStack() as stack:
            while True:
                door = await self._door(node, mend=False)
                if door is None or door.instance.ending or not door.instance.running:
                    raise ProviderError("the node is not running")
                try:
                    machine = self._lines.shell(self._target(node, site, door))
                    opened = self._pythons.stream(machine, checks, line)
                    stream = await stack.enter_async_context(opened)
                    break
                except Unreachable:
                    since, waited = door.instance.since, time.monotonic() - began
                    if waited > _KNOCK_SECONDS or not since or now() - since > _BOOTING:
                        await self._door(node, mend=True)
                        raise
                shortest, longest = _KNOCK_PAUSE_SECONDS
                await asyncio.sleep(min(max(waited / 2, shortest), longest))
            yield stream

    async def endpoints(self, head: NodeRequest) -> list[Endpoint]:
        door = await self._door(head, mend=False)
        note = "only from inside its network" if Site.of(head).private else None
        return at_address(door.address if door else None, head.resources.ports, note)

    def _boot_script(self, request: NodeRequest, halt: list[str] | None, more: str = "") -> str:
        site = Site.of(request)
        return boot.script(
            site.name,
            site.user,
            self._keys.client,
            self._keys.of_host(site.name),
            needs_docker=bool(request.machine.image),
            halt=halt,
            unclaimed_seconds=self._common.unclaimed_seconds,
            more=more,
        )

    def _before_link(self, site: Site) -> str:
        """Shell code that sets `portable`, and runs before each command on the node."""
        return boot.before_link(self._keys.of_cluster(site.cluster))

    def _refuse_the_impossible(self, request: NodeRequest) -> None:
        """The optimizer plans nothing like it, so this is for whoever else calls."""
        most = self.abilities.max_nodes
        if request.machine.use_spot and not self.abilities.spot:
            raise Rejected(f"{self.title} has no spot machines")
        if request.mounts_buckets and not self.abilities.mounts_buckets:
            raise Rejected(f"{self.title} has no FUSE, so a bucket needs `mode: COPY`")
        if most and request.num_nodes > most:
            raise Rejected(f"a cluster on {self.title} has no more nodes than {most}")

    @contextmanager
    def _minding_stock(self) -> Iterator[None]:
        try:
            yield
        except NoCapacity:
            self._probe.outdate()
            raise

    def _allowed_offers(self, offers: Sequence[Offer]) -> list[Offer]:
        if not self._common.regions:
            return list(offers)
        narrowed = (
            each.narrowed(lambda region, _: bool(self._allowed([region]))) for each in offers
        )
        return [offer for offer in narrowed if offer.regions]

    def _allowed(self, regions: Iterable[str]) -> list[str]:
        wanted: list[str | None] = [*self._common.regions] or [None]
        return sorted(region for region in regions if survey.is_among(region, wanted))

    def _target(self, node: NodeRef, site: Site, door: Door) -> Target:
        if door.address is None:
            raise Unreachable(door.why_shut)
        settings, host = self._common, self._keys.of_host(site.name)
        return Target(
            host=door.address,
            user=site.user,
            port=door.port,
            config=settings.ssh_config and str(self._context.path(settings.ssh_config)),
            jumps=settings.jump_host_in(node.region),
            accept_new_key=settings.accept_new_host_keys,
            pinned=Pinned(client_key=self._keys.client.private, host_key=host.public),
        )

    def _new_probe(self) -> Probe[Account]:
        is_hurried = self._common.uses_reservations
        seconds = _RESERVATIONS_FRESH_SECONDS if is_hurried else self.fresh_seconds
        return Probe(self._describe_account, fresh_seconds=seconds)

    def _why_off(self) -> ProviderStatus | None:
        lacks: Literal["credentials", "sdk"]
        if self._common.enabled is False:
            return survey.switched_off(self.name)
        if not (self._common.enabled or self._has_credentials()):
            lacks, detail, hint = "credentials", "no credentials", self.sign_in_hint
        elif not all(map(_is_installed, self.sdk_modules)):
            lacks, detail = "sdk", "its SDK is not installed"
            hint = f"Install Skybus with the `{self.name}` extra, then run `skybus api stop`."
        else:
            return None
        return ProviderStatus(
            name=self.name,
            enabled=False,
            detail=detail,
            hint=hint,
            lacks=lacks,
            abilities=self.abilities,
        )

    def _lacking(self, status: ProviderStatus, error: Rejected) -> ProviderStatus:
        news = {"lacks": "credentials", "hint": self.sign_in_hint}
        if isinstance(error, Forbidden):
            news = {"lacks": "permissions", "hint": f"docs/{self.name}.md has the policy it needs."}
        return status.model_copy(update={**news, "enabled": False, "detail": str(error)})

    def _judge(
        self, status: ProviderStatus, findings: dict[str, Findings], *, is_named: bool
    ) -> ProviderStatus:
        parts = [_part(region, found) for region, found in findings.items()]
        usable = {region: found for region, found in findings.items() if not found.missing}
        if findings and not usable:
            missing = next(iter(findings.values())).missing
            return self._lacking(status, Forbidden(f"{status.detail} lacks {', '.join(missing)}"))
        known = {r: found.gpu_quota for r, found in usable.items() if found.gpu_quota is not None}
        having = [region for region, quota in known.items() if any(quota.values())]
        news: dict[str, object] = {"parts": [part for part in parts if is_named or not part.works]}
        if having:
            where = ", ".join(having) if len(having) <= _NAMED else f"{len(having)} regions"
            news["detail"] = f"{status.detail}; GPU quota in {where}"
        elif known:
            detail = f"{status.detail}; no GPU quota in any region that was checked"
            news |= {"detail": detail, "lacks": "quota", "hint": self.quota_hint}
        elif usable:
            news["detail"] = f"{status.detail}; its quotas cannot be read"
        return status.model_copy(update=news)


def _part(region: str, found: Findings) -> Part:
    if found.missing:
        return Part(region=region, works=False, detail=f"it lacks {', '.join(found.missing)}")
    if found.gpu_quota is None:
        return Part(region=region, works=True, detail="its quotas cannot be read")
    gpus = [f"{limit:g} {what}" for what, limit in found.gpu_quota.items() if limit]
    cpus = [f"{found.cpu_quota:g} vCPUs"] if found.cpu_quota is not None else []
    detail = f"quota for {', '.join([*cpus, *(gpus or ['no GPUs'])])}"
    return Part(region=region, works=True, detail=detail)


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False
