"""Accepts a service's connections, with TLS if it has that."""

import asyncio
import os
import socket
import ssl
import tempfile

from skybus_serve.proxy.client_side import HANDSHAKE_SECONDS, ClientSide
from skybus_serve.proxy.site import Site

BACKLOG = 4096


class Door:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.error: str | None = None
        self._listener: socket.socket | None = None
        self._server: asyncio.Server | None = None
        self._tls: str | None = None

    async def open(self, listener: socket.socket | None, tls: str | None) -> None:
        """Callers wait in the socket's queue while the server is changed."""
        self.error = None
        if listener is None and self._server and tls == self._tls:
            return
        if listener:
            self.close()
            self._listener = listener
        if self._listener is None:
            return
        try:
            context = _context(tls) if tls else None
        except (OSError, ValueError) as error:
            self.error = f"its certificate cannot be used: {getattr(error, 'reason', '') or error}"
            return
        if self._server:
            self._server.close()
        scheme, self._tls = b"https" if tls else b"http", tls
        self._server = await asyncio.get_running_loop().create_server(
            lambda: ClientSide(self.site, scheme),
            sock=self._listener.dup(),
            backlog=BACKLOG,
            ssl=context,
            ssl_handshake_timeout=HANDSHAKE_SECONDS if context else None,
        )

    def close(self) -> None:
        for each in self._server, self._listener:
            if each:
                each.close()
        self._server = self._listener = None


def _context(pem: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    # OpenSSL reads a key only from a file, so it gets one that has no name.
    in_memory = getattr(os, "memfd_create", None)  # macOS and conda's Python lack it.
    with open(in_memory("tls"), "w+") if in_memory else tempfile.TemporaryFile("w+") as file:
        print(pem, file=file, flush=True)
        file.seek(0)
        context.load_cert_chain(f"/dev/fd/{file.fileno()}", password=_no_passphrase)
    return context


def _no_passphrase() -> str:
    """OpenSSL would ask for one at the terminal, and every service would wait."""
    raise ValueError("its key has a passphrase")
