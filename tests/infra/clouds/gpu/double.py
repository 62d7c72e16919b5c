"""What the fakes of the GPU clouds share. Each folder here has a `double.py` with a `Double`."""

import json
import os
import re
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from skybus_provisioner.providers.protocol import ProviderContext
from tests.infra.clouds.accounts import NO_WAY_OUT

CLOUDS = sorted(file.parent.name for file in Path(__file__).parent.glob("*/double.py"))
THROTTLED, BROKEN, LOST = "throttled", "broken", "lost"  # The last takes effect, unanswered.


class BaseDouble(ABC):
    """One account of one cloud. A subclass sets these attributes."""

    name = provider = None
    machine = None  # Its cheapest with a GPU.
    prices = None  # Rows of a price list that has it, unless its provider has `offers`.
    create = listing = delete = None  # Its names for these operations.
    secret = None  # What must appear in no message.
    user = "ubuntu"  # Who jobs run as.

    def __init__(self, vms):
        self.vms, self.lock = vms, threading.RLock()
        self.double = self  # As the accounts on AWS and GCP have one.
        self.environ = {}  # With which a provider signs in.
        self._crashes = []

    @abstractmethod
    def clear(self):
        """Empties the account, and destroys its machines."""

    @abstractmethod
    def machines(self):
        """By id, `running`, `stopped` or another word, for each that is not gone."""

    @abstractmethod
    def leftovers(self):
        """All that has been made through the API and is still there."""

    @abstractmethod
    def copy(self, machine_id, *, marked):
        """Adds a stranger's machine, which `leftovers` leaves out, and returns its id.

        With `marked` it has that one's tags, else its name or the nearest that the cloud allows.
        """

    @abstractmethod
    def reads_only(self, operation):
        """Whether it leaves the account as it is."""

    def reset(self):
        with self.lock:
            self.calls, self._faults = [], []
            self.page_size = 1000  # At most, whatever a call asks for.
            self.sold_out = False  # Creates are refused, and any stock is shown as none.
            self.revoked = False  # The credentials are refused.
            self.other_account = False  # They are good, but of an account that has nothing.
            self.clear()
            crashes, self._crashes = self._crashes, []
        if crashes:  # A client takes them for a 500, and may well retry.
            raise ExceptionGroup(f"The fake of {self.name} crashed", crashes)

    def fail(self, operation, how, times=1):
        self._faults += [(operation, how)] * times

    def heal(self):
        self._faults = []

    def fault_for(self, operation, body):
        """Notes a call, and returns how it is to fail, if at all."""
        self.calls.append((operation, body))
        fault = next((each for each in self._faults if each[0] == operation), None)
        if fault:
            self._faults.remove(fault)
        return fault and fault[1]

    def section(self, **more):
        return {"endpoint": self.url, "listing_lag_seconds": 0, "rate_factor": 1000, **more}

    def builder(self, folder, environ=None, **section):
        given = self.environ if environ is None else environ
        variables = {"PATH": os.environ["PATH"], "HOME": str(folder), **NO_WAY_OUT, **given}
        settings = self.provider.settings_model(**self.section(**section))
        return lambda: self.provider(ProviderContext(settings, variables, folder / self.name))


class Call(NamedTuple):
    method: str
    target: str  # The path and the query, as they were sent.
    query: dict
    headers: object
    content: bytes
    caller: str

    @property
    def body(self):
        return json.loads(self.content) if self.content else None


class Answer(Exception):
    """Returned or raised. A handler may also return just a body, for a 200."""

    def __init__(self, status, body=None, headers=()):
        self.status, self.body, self.headers = status, body, dict(headers)


def route(method, pattern):
    """The handler's name is its operation's. It takes the call and the pattern's groups."""

    def mark(handler):
        handler.route = method, re.compile(pattern)
        return handler

    return mark


class HttpDouble(BaseDouble):
    """Serves its `route` methods, one call at a time, where its machines can reach it too."""

    @abstractmethod
    def authenticate(self, call, operation):
        """Raises the cloud's own answer to credentials that are wrong, or `revoked`."""

    @abstractmethod
    def throttled(self):
        """The cloud's own answer, which asks for no pause."""

    def reads_only(self, operation):
        return getattr(self, operation).route[0] == "GET"

    def __enter__(self):
        found = ((name, getattr(type(self), name)) for name in dir(type(self)))
        self._routes = [(name, *each.route) for name, each in found if hasattr(each, "route")]
        self.reset()
        self._server = _Server((self.vms.gateway, 0), _Handler)
        self._server.answer = self._answer
        self.url = "http://{}:{}".format(*self._server.server_address)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        self.reset()

    def _answer(self, call):
        """None hangs up."""
        with self.lock:
            fault = None
            try:
                operation, groups = self._find_route(call)
                self.authenticate(call, operation)
                is_json = "json" in call.headers.get("Content-Type", "")
                fault = self.fault_for(operation, call.body if is_json else call.query)
                if fault == THROTTLED:
                    raise self.throttled()
                if fault == BROKEN:
                    raise Answer(502, "<html>Bad Gateway</html>")
                if isinstance(fault, Answer):
                    raise fault
                answer = getattr(self, operation)(call, *groups)
            except Answer as refusal:
                answer = refusal
            except Exception as crash:
                self._crashes.append(crash)
                answer = Answer(500)
        if fault == LOST:
            return None
        return answer if isinstance(answer, Answer) else Answer(200, answer)

    def _find_route(self, call):
        for operation, method, pattern in self._routes:
            if method == call.method and (found := pattern.fullmatch(urlsplit(call.target).path)):
                return operation, [group and unquote(group) for group in found.groups()]
        raise AssertionError(f"{self.name} has no {call.method} {call.target}")


class _Server(ThreadingTCPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def _serve(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(urlsplit(self.path).query))
        call = Call(self.command, self.path, query, self.headers, content, self.client_address[0])
        if (answer := self.server.answer(call)) is None:
            return
        is_text = answer.body is None or isinstance(answer.body, str)
        payload = ((answer.body or "") if is_text else json.dumps(answer.body)).encode()
        kind = {"Content-Type": "text/html" if is_text else "application/json"}
        with suppress(ConnectionError):  # A guest that deletes itself does not hear the answer.
            self.send_response(answer.status)
            for name, value in {**kind, "Content-Length": len(payload), **answer.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(payload)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve  # noqa: N815

    def log_message(self, *arguments):
        pass
