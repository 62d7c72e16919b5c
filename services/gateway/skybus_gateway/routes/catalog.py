"""Routes for price lists. A list is replaced whole and at once, so these make no request."""

import re
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import AfterValidator, AwareDatetime, Field

from skybus_gateway.api.context import Administering, Reading
from skybus_gateway.api.tasks import Body
from skybus_shared import spec
from skybus_shared.contracts import prices
from skybus_shared.contracts.base import Page, Refusal, new_id, now
from skybus_shared.contracts.prices import PriceListInfo, PriceReport
from skybus_shared.manifest import DIGEST_PATTERN
from skybus_shared.runtime.objects import open_store, upload_key

router = APIRouter(prefix="/v1/catalog", tags=["catalog"])

_CSV = {"requestBody": {"content": {"text/csv": {"schema": {"type": "string"}}}}}


def _cloud_name(text: str) -> str:
    """A cloud need not be one that we know, to have a price list."""
    name = text.strip().lower()
    with suppress(ValueError):
        name = spec.cloud_name(name) or name
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError("a cloud's name is up to 40 letters, digits, '-' and '_'")
    return name


CloudName = Annotated[str, AfterValidator(_cloud_name)]


class RefreshBody(Body):
    clouds: list[CloudName] = Field(default=[], max_length=20, description="Empty is all.")


@router.get("")
async def list_price_lists(call: Reading) -> Page[PriceListInfo]:
    """Each cloud's, with where it came from and when."""
    return await call.ask(prices.ListPriceLists(**call.caller.ownership()))


@router.post("/refresh")
async def refresh_price_lists(
    call: Administering, body: RefreshBody | None = None
) -> Page[PriceReport]:
    """Download the public lists. Where that fails, the last good one is kept."""
    clouds = list(dict.fromkeys(body.clouds)) if body else None
    return await call.ask(prices.RefreshPrices(**call.caller.ownership(), clouds=clouds))


@router.put("/{cloud}", openapi_extra=_CSV)
async def import_price_list(
    call: Administering,
    cloud: CloudName,
    request: Request,
    dated: Annotated[
        AwareDatetime | None, Query(description="Of the prices. Default: now.")
    ] = None,
    zone_names: Annotated[
        str | None,
        Query(pattern=DIGEST_PATTERN, description="An uploaded default_az_mappings.csv."),
    ] = None,
) -> PriceReport:
    """The body is the cloud's vms.csv."""
    if cloud == "all":
        raise Refusal("invalid", "`all` is not the name of a cloud.")
    if zone_names and await call.gateway.uploads.missing(call.caller, [zone_names]):
        raise Refusal("invalid", "zone_names has not been uploaded.", "Post it to /v1/uploads.")
    objects, key = open_store(call.gateway.service.settings), f"imports/{new_id()}"
    await objects.put_stream(key, request.stream())
    try:
        question = prices.ImportPrices(
            **call.caller.ownership(),
            cloud=cloud,
            machines_key=key,
            zones_key=zone_names and upload_key(call.caller.workspace, zone_names),
            dated=dated or now(),
        )
        return await call.ask(question)
    finally:
        await objects.delete_all([key])


@router.delete("/{cloud}")
async def remove_price_list(call: Administering, cloud: CloudName) -> Page[PriceListInfo]:
    """Returns the lists that are left. The starter table's prices, if any, apply again."""
    return await call.ask(prices.RemovePrices(**call.caller.ownership(), cloud=cloud))
