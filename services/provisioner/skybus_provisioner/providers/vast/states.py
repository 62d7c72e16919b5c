"""What an instance's several statuses mean. Pure."""

import re
from datetime import UTC, datetime
from ipaddress import ip_address

from skybus_provisioner.providers.protocol import Fault, Instance
from skybus_provisioner.providers.vast import creating, errors
from skybus_provisioner.providers.vast.replies import Rental
from skybus_provisioner.providers.vast.settings import VastSite
from skybus_provisioner.providers.vm import container

LOADING_SECONDS = 1800  # From then on, `boot_seconds` run.
_UNSTARTED = None, "created", "loading"
_HALTED = "stopped", "exited"
_BILLED = "running", "frozen", "rebooting"
_PRICE_TOLERANCE = 1.005
_BAD_IMAGE = re.compile(
    "manifest unknown|manifest for .* not found|pull access denied|unauthorized"
)
_BAD_HOST = re.compile("Error response from daemon|OCI runtime")


def instance_of(rental: Rental, site: VastSite, url: str, now: float) -> Instance:
    is_new = rental.actual_status in _UNSTARTED and now - (rental.start_date or 0) < LOADING_SECONDS
    # A fault is final, so none is found in a rental on demand whose disk may hold anything.
    fault = _failed_start(rental, site) if is_new else None
    if site.is_bid and is_outbid(rental):
        fault = fault or Fault(reason="it was outbid, or its host took it back", kind="capacity")
    if fault and site.is_bid:  # It would resume one day, and be billed.
        fault = fault.model_copy(update={"discard": True})
    running = rental.intended_status != "stopped" or rental.actual_status in _BILLED
    return Instance(
        **container.as_instance(site, has_usual_image=site.has_usual_image),
        id=str(rental.id),
        running=running and not fault,
        halt_command=creating.halt_command(site, url),
        delete_command=creating.delete_command(url),
        waiting="its host is pulling the image" if is_new and running and not fault else None,
        fault=fault,
        remark=_remark(rental),
    )


def is_outbid(rental: Rental) -> bool:
    """For a bid, which we never stop."""
    return rental.intended_status == "stopped" or rental.actual_status in _HALTED


def never_started(rental: Rental) -> bool:
    return rental.intended_status == "stopped" and rental.actual_status in _UNSTARTED


def published(rental: Rental) -> dict[int, tuple[str, int]]:
    """The public address and port of each inner TCP port."""
    try:
        address = str(ip_address((rental.public_ipaddr or "").strip()))
    except ValueError:
        return {}
    return {
        int(found[1]): (address, bindings[0].HostPort)
        for name, bindings in (rental.ports or {}).items()
        if bindings and (found := re.fullmatch(r"(\d{1,5})/tcp", name))
    }


def _failed_start(rental: Rental, site: VastSite) -> Fault | None:
    said = errors.one_line(rental.status_msg or "")
    if _BAD_IMAGE.search(said):
        # Any host can say so, but every other one would be rented only to say the same.
        return Fault(reason=f"its image cannot be pulled: {said}", kind="rejection", scope="cloud")
    if _BAD_HOST.search(said):
        return Fault(reason=f"its host could not start it: {said}")
    if not site.is_bid and (rental.dph_base or 0) > site.price * _PRICE_TOLERANCE:
        reason = f"its price rose from ${site.price:g} to ${rental.dph_base:g} as it was rented"
        return Fault(reason=reason, kind="capacity")
    return None


def _remark(rental: Rental) -> str:
    remark = f"as instance {rental.id}"
    if rental.dph_total:
        remark += f", for which Vast.ai charges ${rental.dph_total:.4g} an hour with its disk"
    if rental.end_date and 0 < rental.end_date < 2**32:
        remark += f"; its host may end it on {datetime.fromtimestamp(rental.end_date, UTC):%F}"
    return remark
