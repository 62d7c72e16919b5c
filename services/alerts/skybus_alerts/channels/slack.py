"""Slack's incoming webhooks."""

import html
import json

from pydantic import SecretStr

from skybus_alerts import wording
from skybus_alerts.channels.posting import post
from skybus_alerts.records import Letter
from skybus_shared.runtime.alert_config import Alerts

_LISTED = 10


async def send(letter: Letter, url: SecretStr, settings: Alerts) -> None:
    await post(url, payload(letter), {}, settings)


def payload(letter: Letter) -> bytes:
    """Users' text mentions nobody and formats nothing, and Slack fetches no link in it."""
    notices = letter.notices
    lines = [wording.headline(notices)] * (len(notices) > 1)
    lines += map(wording.line, notices[:_LISTED])
    if more := len(notices[_LISTED:]):
        lines.append(f"And {more} more: skybus alerts --message {letter.id}")
    else:
        lines.append(f"Skybus message {letter.id}")
    text = html.escape("\n".join(lines), quote=False)
    plain = dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False)
    return json.dumps({"text": text, **plain}).encode()
