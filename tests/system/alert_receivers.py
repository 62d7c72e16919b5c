"""Small receivers of alerts on loopback, which keep their ports while they are down.

with WebhookReceiver() as hook:
    bus.configure(alerts=hook.config())
    hook.stop(); ...; hook.start()
    until(lambda: hook.events("skybus.managed_job.failed"))
"""

import base64
import json
import os
import socket
import threading
import time
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from standardwebhooks import Webhook


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int  # What it was answered.
    at: float


class Receiver:
    def __init__(self, tls):
        self._tls = tls
        # Bound but not listening: connections are refused, and nobody else is given the port.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        self._reservation.close()


class HttpReceiver(Receiver):
    """`answer(body)` gives the status, headers and text of each reply, and may block."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.token = os.urandom(12).hex()
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}/services/{self.token}"
        self.posts = []
        self.answer = lambda body: (200, {}, "ok")

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, at = self.rfile.read(int(self.headers["Content-Length"])), time.monotonic()
                status, headers, text = receiver.answer(body)
                named = {name.lower(): value for name, value in self.headers.items()}
                receiver.posts.append(Post(self.path, named, body, status, at))
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(text)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def accepted(self):
        return [post for post in self.posts if post.status < 300]


class WebhookReceiver(HttpReceiver):
    """Whatever is read from it has passed the Standard Webhooks library's own check."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()

    def destination(self, **more):
        return {"webhook": self.url, "secret": self.secret, "interval_seconds": 0.2, **more}

    def config(self, **more):
        """An `alerts` section that sends it every built-in condition, unless `rules` are given."""
        return {"destinations": {"hook": self.destination()}, "max_retry_seconds": 0.5, **more}

    def alerts(self):
        """Each once, as a receiver that drops repeats by id would have them."""
        messages = [Webhook(self.secret).verify(p.body, p.headers) for p in self.accepted()]
        return list({a["id"]: a for m in messages for a in m["data"]["alerts"]}.values())

    def events(self, prefix=""):
        events = [alert["event"] for alert in self.alerts() if alert["event"]]
        return [event for event in events if event["type"].startswith(prefix)]


class SlackReceiver(HttpReceiver):
    def destination(self, **more):
        return {"slack": self.url, "interval_seconds": 0.2, **more}

    def messages(self):
        return [json.loads(post.body) for post in self.accepted()]


class MailReceiver(Receiver):
    """A real SMTP server. With a TLS context it wants STARTTLS and its password."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.password = os.urandom(12).hex()
        self.mails = []  # The envelope's recipients, and the message.
        self.unknown = set()  # Addresses that it refuses.

    def smtp(self):
        plain = {"host": "127.0.0.1", "port": self.port, "sender": "skybus@example.test"}
        login = {"username": "skybus", "password": self.password}
        return plain | (login if self._tls else {"security": "none"})

    def start(self):
        self._server = Controller(
            self,
            hostname="127.0.0.1",
            port=self.port,
            server_hostname="mail.example.test",
            ready_timeout=60,
            tls_context=self._tls,
            require_starttls=bool(self._tls),
            auth_required=bool(self._tls),
            authenticator=self._authenticate,
        )
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop()
            self._server = None

    def _authenticate(self, server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == self.password.encode(), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.mails.append((envelope.rcpt_tos, message))
        return "250 OK"
