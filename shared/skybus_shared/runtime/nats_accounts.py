"""The `accounts` block of a NATS server's configuration. It holds no password."""

import json
from textwrap import indent

from skybus_shared.runtime import nats_rights
from skybus_shared.runtime.nats_rights import ADMIN, PUBLIC_EVENTS, RIGHTS, SUBSCRIBER

USERS = (ADMIN, *RIGHTS, SUBSCRIBER)
_TEMPLATE = """\
# Skybus's NATS users, as `skybus admin nats-accounts` prints them. Each version has its own.
# NATS takes the passwords from its environment. Each must start with a letter, or be in "quotes".
accounts {{
  SKYBUS {{
    jetstream: enabled
    users: [
      {{user: "{admin}", password: ${admin_password}}}
{services}
    ]
    exports: [
      {{service: "skybus.subscribers.>"}}
      {{service: "$JS.API.CONSUMER.INFO.{mirror}.*"}}
      {{service: "$JS.API.CONSUMER.MSG.NEXT.{mirror}.*", response_type: stream}}
      {{service: "$JS.ACK.{mirror}.>"}}
    ]
  }}
  # Rights alone would not do: NATS answers on whatever subject a request names, and so would
  # publish there for a reader. In an account of their own, they have nothing of ours to name.
  SUBSCRIBERS {{
    users: [{{
      user: "{subscriber}", password: ${subscriber_password}
      permissions: {{publish: ["$JS.API.>", "$JS.ACK.>"], subscribe: ["_INBOX.>"]}}
    }}]
    imports: [
      {{service: {{account: SKYBUS, subject: "skybus.subscribers.>"}}, to: "$JS.API.>"}}
      {{service: {{account: SKYBUS, subject: "$JS.API.CONSUMER.INFO.{mirror}.*"}}}}
      {{service: {{account: SKYBUS, subject: "$JS.API.CONSUMER.MSG.NEXT.{mirror}.*"}}}}
      {{service: {{account: SKYBUS, subject: "$JS.ACK.{mirror}.>"}}}}
    ]
  }}
}}
"""


def password_variable(user: str) -> str:
    """In the environment of NATS."""
    return f"SKYBUS_NATS_{user.upper().replace('-', '_')}_PASSWORD"


def url_variable(user: str) -> str:
    """In the environment of the process that signs in."""
    return f"SKYBUS_{user.upper().replace('-', '_')}_NATS_URL"


def render() -> str:
    return _TEMPLATE.format(
        admin=ADMIN,
        admin_password=password_variable(ADMIN),
        subscriber=SUBSCRIBER,
        subscriber_password=password_variable(SUBSCRIBER),
        services=indent("\n".join(map(_user, RIGHTS)), " " * 6),
        mirror=PUBLIC_EVENTS,
    )


def _user(name: str) -> str:
    publish = {"allow": nats_rights.may_publish(name)}
    if denied := nats_rights.may_not_publish(name):
        publish["deny"] = denied
    rights = {"publish": publish, "subscribe": nats_rights.may_subscribe(name)}
    head = f'user: "{name}", password: ${password_variable(name)}'
    return f"{{{head}, permissions: {json.dumps(rights, indent=2)}}}"
