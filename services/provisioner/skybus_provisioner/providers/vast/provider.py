"""The `vast` provider."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

from skybus_provisioner.providers.protocol import (
    Fault,
    Instance,
    NoCapacity,
    NodeRef,
    NodeRequest,
    ProviderContext,
    ProviderError,
    Rejected,
)
from skybus_provisioner.providers.vast import (
    creating,
    credentials,
    errors,
    names,
    offers,
    searches,
    states,
)
from skybus_provisioner.providers.vast.api import Api
from skybus_provisioner.providers.vast.replies import Rental
from skybus_provisioner.providers.vast.searches import Terms
from skybus_provisioner.providers.vast.settings import USUAL_IMAGE, VastSettings, VastSite
from skybus_provisioner.providers.vast.stock import Stock
from skybus_provisioner.providers.vm import container, marks
from skybus_provisioner.providers.vm.listed import ListedProvider, Row
from skybus_provisioner.providers.vm.marks import Note
from skybus_provisioner.providers.vm.provider import Account, Door
from skybus_provisioner.providers.vm.rest import Missing
from skybus_provisioner.providers.vm.sites import Site
from skybus_shared import fit
from skybus_shared.contracts.clusters import Endpoint
from skybus_shared.contracts.placement import Abilities

_ASKS_TRIED = 3  # In one launch.


class VastProvider(ListedProvider):
    name, title = "vast", "Vast.ai"
    settings_model, site_model = VastSettings, VastSite
    variables = credentials.KEY_VARIABLE, credentials.FOLDER_VARIABLE
    abilities = Abilities(
        settings=["disk_size", "ports", "config.vast.datacenter_only"],
        containers=True,
        mounts_buckets=False,
        has_addresses=False,
        max_nodes=1,
        spot=True,
        stops=True,
        fixed_ports=True,
        holds_price=True,
        ends_own_bill=True,
    )
    sign_in_hint = f"Set {credentials.KEY_VARIABLE}, or run `vastai set api-key KEY`."
    quota_hint = "Searches are allowed again at 00:00 UTC."

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._settings: VastSettings = context.settings
        self._api = Api(self._settings, context.environ)
        self._stock = Stock(self._api, self._settings, context.folder)
        self._latest: dict[str, Rental] = {}  # By id, as last listed.

    async def close(self) -> None:
        await super().close()
        await self._api.close()

    async def choose_sites(self, requests: list[NodeRequest], taken: list[str]) -> list[str]:
        first = requests[0]
        Terms.of(first, self._settings)  # It refuses what no ask could meet.
        facts = {
            "is_bid": first.machine.use_spot,
            "price": searches.agreed_price(first.machine),
            "has_usual_image": creating.image_of(first, self._settings) == USUAL_IMAGE,
        }
        sites = map(VastSite.model_validate_json, await super().choose_sites(requests, taken))
        return [site.model_copy(update=facts).text() for site in sites]

    async def stop(self, node: NodeRef) -> None:
        if VastSite.of(node).is_bid:
            raise Rejected("a spot instance on Vast.ai cannot be stopped")
        for row in await self._rows(node):
            with suppress(Missing):
                await self._api.set_state(row.door.instance.id, "stopped")

    async def start(self, request: NodeRequest) -> Instance:
        if (rental := await self._rental(request)) is None:
            raise ProviderError("the instance no longer exists")
        if states.never_started(rental):
            raise NoCapacity("its host stopped it before it had started")
        try:
            await self._api.set_state(str(rental.id), "running")
        except NoCapacity:
            await self._call_off_start(rental)
            raise NoCapacity("its host has rented its GPUs to someone else, for now") from None
        return self._instance(rental.model_copy(update={"intended_status": "running"}), request)

    async def open_ports(self, head: NodeRequest) -> None:
        rental = await self._rental(head)
        for port in container.ports_to_publish(head, searches.MOST_PORTS):
            if rental and creating.port_flag(port) not in rental.variables:
                raise Rejected(
                    f"an instance's ports are fixed at its launch, and {port} is not one"
                )

    async def endpoints(self, head: NodeRequest) -> list[Endpoint]:
        rental = await self._rental(head)
        return container.endpoints(head.resources.ports, states.published(rental) if rental else {})

    def _has_credentials(self) -> bool:
        return credentials.exist(self._context.environ)

    async def _describe_account(self, afresh: bool) -> Account:
        user, known = await self._api.user(), await self._stock.current()
        regions = set(self._allowed(map(names.region_of, known.asks)))
        asks = [ask for ask in known.asks if names.region_of(ask) in regions]
        on_offer = await asyncio.to_thread(offers.of, asks)
        when = datetime.fromtimestamp(known.oldest, UTC)
        return Account(
            who=f"signed in as {user.email or user.username or user.id}; offers of {when:%R} UTC",
            zones={region: {} for offer in on_offer for region in offer.regions} or None,
            offers=on_offer,
            disk_price=max((offer.disk_price or 0 for offer in on_offer), default=None),
        )

    async def _account_id(self) -> str:
        return str((await self._api.user()).id)

    async def _list(self, names: list[str] | None) -> list[Row]:
        rentals, rows = await self._api.rentals(), []
        labels = {rental.label for rental in rentals}
        for rental in rentals:
            if rental.extra_env is None and rental.label in (names or ()):
                raise ProviderError(f"Vast.ai lists instance {rental.id} without its variables")
            if note := Note.read(rental.variables, creating.NOTE_PREFIX):
                name = marks.name_of(note.node)
                if rental.label == name or (name not in labels and creating.is_original(rental)):
                    with suppress(ValueError):  # Then it is no note of ours.
                        rows.append(Row(name, note, self._door_of(rental, note.node)))
        self._latest = {str(rental.id): rental for rental in rentals}
        return rows

    async def _create(self, request: NodeRequest) -> Instance:
        site, terms = VastSite.of(request), Terms.of(request, self._settings)
        common = creating.body(request, terms, self._settings, self._keys)
        found, _ = await self._api.search(terms.query(self._settings))
        for ask in terms.among(found)[:_ASKS_TRIED]:
            with suppress(NoCapacity):  # Someone else was quicker.
                contract = await self._api.rent(ask, creating.on(ask, common, site, time.time()))
                made = Rental(id=contract.new_contract, start_date=time.time())
                fault = Fault(reason="Vast.ai made it, but could not start it", kind="capacity")
                news = {} if contract.success else {"fault": fault, "waiting": None}
                return self._instance(made, request).model_copy(update=news)
        await self._stock.look_again(terms.gpu_name, terms.gpus)
        raise NoCapacity(f"it has no such offer left at {fit.spell_price(site.price)} or less")

    async def _delete(self, row: Row) -> None:
        await self._api.destroy(row.door.instance.id)

    def _before_link(self, site: Site) -> str:
        return container.before_link(creating.HIDDEN)

    async def _call_off_start(self, rental: Rental) -> None:
        """A start that was refused stays queued, and would one day begin to bill."""
        try:
            await self._api.set_state(str(rental.id), "stopped")
        except ProviderError as error:
            raise ProviderError(f"its start is queued, and was not called off: {error}") from None

    async def _rental(self, node: NodeRef) -> Rental | None:
        rows = await self._rows(node)
        return self._latest.get(rows[0].door.instance.id) if rows else None

    def _door_of(self, rental: Rental, node: NodeRef) -> Door:
        address, port = states.published(rental).get(container.SSH_PORT, (None, 0))
        why = f"Vast.ai shows it as {errors.one_line(rental.actual_status or 'new')}, with no port"
        return Door(self._instance(rental, node), address, port=port, why_shut=why)

    def _instance(self, rental: Rental, node: NodeRef) -> Instance:
        return states.instance_of(rental, VastSite.of(node), self._settings.url, time.time())
