"""Nodes, which are virtual machines."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from skybus_provisioner.providers.azure import errors, marks, on_node
from skybus_provisioner.providers.azure.api import Api, Json, Sdk
from skybus_provisioner.providers.azure.errors import AlreadyThere, NotRegistered, NotThere
from skybus_provisioner.providers.azure.settings import AzureSettings, AzureSite
from skybus_provisioner.providers.azure.states import State
from skybus_provisioner.providers.protocol import (
    Instance,
    NodeRef,
    ProviderError,
    Rejected,
    Unfinished,
)
from skybus_provisioner.providers.vm import calling
from skybus_provisioner.providers.vm.provider import Door
from skybus_shared.contracts.base import now

# Azure allows 36 reads of one machine, and 12 more each minute.
_READS, _READS_PER_SECOND = 30, 11 / 60
_START_SECONDS = 180


class Addresses(NamedTuple):
    private: str | None = None
    public: str | None = None
    subnet: str = ""


class Ours(NamedTuple):
    node: NodeRef
    site: AzureSite
    tags: dict[str, str]
    is_ending: bool


class Machines:
    def __init__(self, api: Api, settings: AzureSettings) -> None:
        self._api, self._settings, self._memo = api, settings, calling.Memo()
        self._reads: dict[str, calling.Bucket] = defaultdict(
            lambda: calling.Bucket("Azure", _READS, _READS_PER_SECOND, settings.rate_factor)
        )
        self._addresses: dict[str, Addresses] = {}  # They last as long as their machine.

    def ending_command(self, site: AzureSite, *, deleting: bool) -> list[str] | None:
        metadata = self._settings.node_metadata_url
        return on_node.ending_command(metadata, self._api.url, site, deleting=deleting)

    async def create(self, site: AzureSite, body: Json) -> Instance:
        def put(sdk: Sdk) -> Sdk:
            from azure.core import MatchConditions

            return sdk.virtual_machines.begin_create_or_update(
                *_which(site), body, match_condition=MatchConditions.IfMissing, polling=False
            ).result()

        with suppress(AlreadyThere):
            made = await self._api.change(site.account, put)
            return self._instance(site, State.of(made), Addresses())
        try:
            door = await self.door(site)
        except ProviderError as error:  # It must not say that the launch did nothing.
            raise ProviderError(str(error)) from None
        if door is None:
            raise ProviderError("it was made, and is not listed")
        return door.instance

    async def door(self, site: AzureSite, *, tend: bool = False) -> Door | None:
        """With `tend`, it deallocates a machine whose system has shut down, to end its bill."""
        if (found := await self._look_up(site)) is None:
            return None
        state = State.of(found)
        if tend and state.is_billed_for_nothing and state.eviction != "Delete":
            await self._begin(site, "deallocate")
        at = await self._addresses_of(site, found)
        address = at.private if site.private else at.public
        return Door(self._instance(site, state, at), address, at.subnet)

    async def stop(self, site: AzureSite) -> None:
        state = State.of(found) if (found := await self._look_up(site)) else None
        if state and not (state.is_stopping or state.power == "deallocated"):
            await self._begin(site, "deallocate")

    async def start(self, site: AzureSite) -> Instance:
        async def outcome() -> State | None:
            with suppress(ProviderError):
                state = State.of(found) if (found := await self._look_up(site)) else before
                has_ended = not state.is_changing and state.changed_at != before.changed_at
                return state if has_ended or state.power == "running" else None
            return None

        if (found := await self._look_up(site)) is None:
            raise Rejected("its machine no longer exists", scope="region")
        before, at = State.of(found), await self._addresses_of(site, found)
        if before.is_stopping:
            raise Unfinished("waiting for it to finish stopping", retry_after=2)
        if before.power in ("deallocated", "stopped") and not before.is_changing:
            await self._begin(site, "start")
            after = await calling.poll(outcome, _START_SECONDS)
            if after and after.provisioning == "failed" and after.power != "running":
                await self._begin(site, "deallocate")  # Else it looks like one that never ran.
                reason = f"it did not start: {after.failure[1][:500]}"
                raise errors.shortage(*after.failure) or Rejected(reason, scope="region")
        running = before._replace(provisioning="succeeded", power="running", changed_at=now())
        return self._instance(site, running, at)

    async def delete(self, site: AzureSite) -> bool:
        """False if there is no such machine."""
        found = await self._look_up(site)
        if found and State.of(found).provisioning != "deleting":
            await self._begin(site, "delete")
        return found is not None

    async def ours_in(self, account: str, group: str) -> list[Ours]:
        """Of any installation, in all regions."""
        listed, ours = [], []
        with suppress(NotThere, NotRegistered):
            listed = await self._api.read(account, lambda sdk: [*sdk.virtual_machines.list(group)])
        for each in listed:
            note = marks.note_in(each.tags, account, group)
            # Under another name it is a copy, and someone else's doing.
            if note and (site := AzureSite.of(note.node)).name == each.name:
                is_ending = each.provisioning_state == "Deleting"
                ours.append(Ours(note.node, site, note.tags, is_ending))
        return ours

    async def _begin(self, site: AzureSite, verb: str) -> None:
        def begin(sdk: Sdk) -> None:
            getattr(sdk.virtual_machines, f"begin_{verb}")(*_which(site), polling=False)

        with suppress(NotThere):
            await self._api.change(site.account, begin)

    async def _look_up(self, site: AzureSite) -> Sdk | None:
        def get(sdk: Sdk) -> Sdk:
            return sdk.virtual_machines.get(*_which(site), expand="instanceView")

        async def ask() -> Sdk | None:
            await self._reads[site.name].take()
            with suppress(NotThere, NotRegistered):
                return await self._api.read(site.account, get)
            del self._reads[site.name]
            self._addresses.pop(site.name, None)
            return None

        return await self._memo.get(site.name, ask)

    async def _addresses_of(self, site: AzureSite, machine: Sdk) -> Addresses:
        """Azure chooses the names of the interface and the address, and makes them a bit later."""
        if known := self._addresses.get(site.name):
            return known
        named = machine.network_profile and machine.network_profile.network_interfaces
        interface = await self._api.get(named[0].id) if named else None
        if not (interface and interface["properties"].get("ipConfigurations")):
            return Addresses()
        first = interface["properties"]["ipConfigurations"][0]["properties"]
        outer = first.get("publicIPAddress") and await self._api.get(first["publicIPAddress"]["id"])
        public = outer["properties"].get("ipAddress") if outer else None
        found = Addresses(first.get("privateIPAddress"), public, first["subnet"]["id"])
        if found.private and (found.public or site.private):
            self._addresses[site.name] = found
        return found

    def _instance(self, site: AzureSite, state: State, at: Addresses) -> Instance:
        is_spot, fault = state.eviction is not None, state.fault(now())
        # Its address must be on record before a link comes up and ends the looking.
        is_unmade = state.provisioning == "creating" and not (state.power and at.private)
        probe = on_node.notice_probe(self._settings.node_metadata_url) if is_spot else None
        return Instance(
            **site.as_instance(probe),
            id=site.name,
            running=not state.is_off,
            ending=state.provisioning == "deleting",
            since=state.since(now()),
            address=at.private,
            halt_command=self.ending_command(site, deleting=is_spot),
            delete_command=self.ending_command(site, deleting=True),
            has_identity=site.identity is not None,
            engine_options=site.engine_options,
            waiting="Azure is finding it hardware" if is_unmade and not fault else None,
            fault=fault,
            remark=f"as {site.name}",
        )


def _which(site: AzureSite) -> tuple[str, str]:
    return site.resource_group, site.name
