"""The terminal's side of signing in through a browser."""

import hashlib
import os
import re
import socket
from contextlib import closing

from skybus._errors import SkybusError
from skybus._resources import Json, Report
from skybus._transport import Gateway, Transport

_PATIENCE_SECONDS = 10


class BrowserSignIn:
    """The link holds only the hash of our secret, and the browser's code is no use without it."""

    def __init__(self, endpoint: str, report: Report) -> None:
        self._secret = os.urandom(32).hex()
        self._transport = Transport(
            lambda: Gateway(endpoint, token=""),
            workspace="default",
            timeout=30,
            retry_for=_PATIENCE_SECONDS,
            report=report,
            was_stopped_since=lambda _: False,
            root="/auth",
        )

    def link(self) -> str | None:
        """None if the server takes only tokens."""
        url = self._call("GET", "/methods").get("terminal_url")
        if url is None:
            return None
        # It is handed to whatever opens addresses on this machine.
        if not re.fullmatch(r"https?://[-\w.:\[\]]+/auth/terminal", str(url), re.ASCII):
            raise SkybusError("The server's address for signing in is malformed.")
        return f"{url}?challenge={hashlib.sha256(self._secret.encode()).hexdigest()}"

    def token_for(self, code: str) -> str:
        name = re.sub(r"[^ -~]", "?", f"login on {socket.gethostname()}")[:100]
        body = {"secret": self._secret, "code": code[:100], "name": name}
        return str(self._call("POST", "/token", body)["token"])

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        with closing(self._transport):
            return self._transport.call(method, path, body=body)
