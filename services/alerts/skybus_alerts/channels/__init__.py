"""The ways in which a message leaves. Their libraries are loaded on first use."""

import asyncio

from skybus_alerts.records import Letter, Unreachable
from skybus_shared.runtime.alert_config import Alerts, Destination
from skybus_shared.spec.errors import Invalid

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
