"""Webhooks, signed as the Standard Webhooks specification says."""

import base64
import hmac
import json
import time
from collections.abc import Sequence

from pydantic import SecretStr

from skybus_alerts.channels.posting import post
from skybus_alerts.records import Letter
from skybus_shared.runtime.alert_config import Alerts, signing_key
from skybus_shared.runtime.config_values import reveal


async def send(
    letter: Letter, url: SecretStr, secrets: Sequence[SecretStr], settings: Alerts
) -> None:
    body, moment = payload(letter), int(time.time())
    signed = f"{letter.id}.{moment}.".encode() + body
    digests = (hmac.digest(signing_key(reveal(each)), signed, "sha256") for each in secrets)
    headers = {
        "webhook-id": letter.id,
        "webhook-timestamp": str(moment),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(d).decode()}" for d in digests),
    }
    await post(url, body, headers, settings)


def payload(letter: Letter) -> bytes:
    alerts = [
        vars(notice)
        | {"raised_at": notice.raised_at.isoformat(), "event": json.loads(notice.event or "null")}
        for notice in letter.notices
    ]
    head = {"type": "skybus.alerts", "timestamp": letter.created_at.isoformat()}
    return json.dumps(head | {"data": {"alerts": alerts}}, separators=(",", ":")).encode()
