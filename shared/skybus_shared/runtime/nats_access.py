"""How a process reaches NATS: its servers, its user, and its certificates."""

import logging
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from skybus_shared import tls

_FORM = "nats://USER:PASSWORD@HOST:PORT, with any further HOST:PORT after commas"
# asyncio says this of the NATS client whenever a connection with TLS ends, and no harm is done.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


@dataclass(frozen=True)
class NatsAccess:
    variable: str  # That names the servers, for errors.
    user: str
    servers: list[str] = field(repr=False)
    context: ssl.SSLContext | None = None

    @classmethod
    def read(cls, environ: Mapping[str, str], variable: str) -> Self:
        """A server with no scheme or user has those of the first. Raises ValueError."""
        scheme, credentials, servers = "nats", "", list[str]()
        for text in filter(None, map(str.strip, environ[variable].split(","))):
            try:
                url = urlsplit(text if "://" in text else f"{scheme}://{text}")
                is_sound = url.scheme in ("nats", "tls", "ws", "wss") and url.port != 0
            except ValueError:
                is_sound = False
            if not (is_sound and url.hostname):  # The text is not repeated: it has a password.
                raise ValueError(f"{variable} must be {_FORM}.")
            own, at, address = url.netloc.rpartition("@")
            if not servers:
                scheme, credentials = url.scheme, own + at
            servers.append(url._replace(netloc=(own + at or credentials) + address).geturl())
        if not servers:
            raise ValueError(f"{variable} must be {_FORM}.")
        user = unquote(urlsplit(servers[0]).username or "")
        return cls(variable, user, servers, tls.client_context(environ, "SKYBUS_NATS"))
