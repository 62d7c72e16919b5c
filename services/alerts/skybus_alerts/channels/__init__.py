"""The ways in which a message leaves. Their libraries are loaded on first use."""

import asyncio
import logging
import traceback

from skybus_alerts.records import Letter, Rejected, Undelivered, Unreachable
from skybus_shared.runtime.alert_config import Alerts, Destination
from skybus_shared.spec.errors import Invalid

log = logging.getLogger(__name__)

SEND_SECONDS = 20


async def send(letter: Letter, destination: Destination, settings: Alerts) -> None:
    """Raises Undelivered."""
    try:
        async with asyncio.timeout(SEND_SECONDS):
            if destination.webhook:
                from skybus_alerts.channels import webhook

                await webhook.send(letter, destination.webhook, destination.secret, settings)
            elif destination.slack:
                from skybus_alerts.channels import slack

                await slack.send(letter, destination.slack, settings)
            else:
                from skybus_alerts.channels import mail

                await mail.send(letter, destination.email, settings)
    except TimeoutError:
        raise Unreachable(f"no answer in {SEND_SECONDS} seconds") from None
    except Invalid as error:
        raise Unreachable(f"a file that config.yaml names is wrong: {error}") from None
    except Undelivered:
        raise
    except Exception as error:  # Its own words may hold the address, so only its place is logged.
        name, place = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        log.error("Sending an alert failed (%s):\n%s", name, place)
        raise Rejected(f"a fault in Skybus ({name}); the server's log has its place") from None
