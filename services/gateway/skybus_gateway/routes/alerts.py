"""Routes for alerts. They are an admin's, as they tell of every workspace."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from skybus_gateway.api.context import Administering, Limit
from skybus_shared.contracts import alerts
from skybus_shared.contracts.alerts import Alert, AlertCount, AlertDestinations, AlertTest
from skybus_shared.contracts.base import Page

router = APIRouter(prefix="/v1/alerts", tags=["alerts"])

Name = Annotated[str, Path(pattern=alerts.DESTINATION_NAME)]
AnyName = Annotated[str | None, Query(pattern=alerts.DESTINATION_NAME)]


@router.get("")
async def list_alerts(
    call: Administering,
    destination: AnyName = None,
    message_id: Annotated[str | None, Query(pattern=r"^msg_[0-9a-f]{32}$")] = None,
    pending: Annotated[bool, Query(description="Only those not yet delivered.")] = False,
    after: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Limit = 200,
) -> Page[Alert]:
    """Newest first: those that are pending, and those delivered in the last 30 days."""
    query = alerts.ListAlerts(
        **call.caller.ownership(),
        destination=destination,
        message_id=message_id,
        pending=pending,
        after=after,
        limit=limit,
    )
    return await call.ask(query)


@router.get("/destinations")
async def list_alert_destinations(call: Administering) -> AlertDestinations:
    """How each is doing. They are set in config.yaml, and their addresses are never shown."""
    return await call.ask(alerts.ListDestinations(**call.caller.ownership()))


@router.post("/test")
async def send_test_alert(call: Administering, destination: AnyName = None) -> Page[AlertTest]:
    """Send one message now, to this destination or to each, and say how it went."""
    return await call.ask(alerts.SendTestAlert(**call.caller.ownership(), destination=destination))


@router.post("/destinations/{name}/retry")
async def retry_alerts(call: Administering, name: Name) -> AlertCount:
    """Try its pending alerts again without waiting."""
    return await call.ask(alerts.RetryAlerts(**call.caller.ownership(), destination=name))


@router.post("/destinations/{name}/discard")
async def discard_alerts(call: Administering, name: Name) -> AlertCount:
    """Delete its pending alerts, unsent."""
    return await call.ask(alerts.DiscardAlerts(**call.caller.ownership(), destination=name))
