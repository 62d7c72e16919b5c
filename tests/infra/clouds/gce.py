"""A stateful stand-in for Compute Engine and Cloud TPU, served over plain HTTP to the real SDKs."""

import json
import re
import secrets
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt
from google.cloud import compute_v1
from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.struct_pb2 import Struct
from google.rpc import code_pb2

from tests.infra.clouds.gce_instances import ComputeWithInstances
from tests.infra.clouds.gce_project import CLOUD_PLATFORM, Project, collection_of, now
from tests.infra.clouds.gce_tpu import Tpu
from tests.infra.clouds.gce_wire import (
    COMPUTE,
    LINK,
    Failure,
    Refusal,
    Route,
    last,
    not_found,
    parse,
    raw,
    require,
)

_DEFAULT_FIREWALLS = {
    "icmp": ("0.0.0.0/0", {"icmp": []}),
    "internal": ("10.128.0.0/9", {"tcp": ["0-65535"], "udp": ["0-65535"], "icmp": []}),
    "rdp": ("0.0.0.0/0", {"tcp": ["3389"]}),
    "ssh": ("0.0.0.0/0", {"tcp": ["22"]}),
}
_HTTP_STATUSES = {"ZONE_RESOURCE_POOL": 503, "QUOTA": 403, "RESOURCE_OPERATION_RATE": 403}


class _Hangup(Exception):
    """The connection is to be closed with no answer."""


class _Server(ThreadingTCPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        caller = self.client_address[0]
        try:
            code, answer = self.server.answer(self.command, self.path, self.headers, body, caller)
        except _Hangup:
            return
        is_text = isinstance(answer, str)
        payload = (answer if is_text else json.dumps(answer, indent=2)).encode()
        try:
            self.send_response(code)
            self.send_header("Content-Type", "application/text" if is_text else "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)
        except ConnectionError:
            pass  # A guest that deletes itself does not live to hear the answer.

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve  # noqa: N815

    def log_message(self, *arguments):
        pass


class Gce(Project):
    def __enter__(self):
        self._compute = ComputeWithInstances(self)
        self._tpu = Tpu(self, self._compute)
        self._routes = [*self._compute.routes(), *self._tpu.routes(), *self._project_routes()]
        self._tokens, self._crashes = set(), []
        self.reset()
        self._server = _Server((self.vms.gateway, 0), _Handler)
        self._server.answer = self._answer
        self.url = self.metadata_url = "http://{}:{}".format(*self._server.server_address)
        self._folder = tempfile.TemporaryDirectory(prefix="gce-")
        self.environ = {"GOOGLE_APPLICATION_CREDENTIALS": self._write_key(), "NO_GCE_CHECK": "true"}
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()
        self.reset()

    def reset(self):
        with self.lock:
            self.clear()
            network = self.add_network("default")
            for name, (source, protocols) in _DEFAULT_FIREWALLS.items():
                firewall = compute_v1.Firewall(
                    name=f"default-allow-{name}",
                    network=network.self_link,
                    direction="INGRESS",
                    priority=65534,
                    source_ranges=[source],
                    allowed=[{"I_p_protocol": p, "ports": ports} for p, ports in protocols.items()],
                )
                self.add("global/firewalls", firewall)
            crashes, self._crashes = self._crashes, []
        if crashes:  # A client takes them for a 500 and may well retry.
            raise ExceptionGroup("The fake of Compute Engine crashed", crashes)

    def add(self, where, resource):
        """Puts a Compute resource, unchecked, in a place such as "global/machineImages"."""
        with self.lock:
            path = f"{self.root}/{where}/{resource.name}"
            self._compute.register(path, resource)
            self.given.add(path)
            self.enforce_firewalls()
        return resource

    def add_network(self, name, *, auto=True):
        network = compute_v1.Network(name=name, auto_create_subnetworks=auto)
        with self.lock:
            self._compute.add_subnetworks(self.add("global/networks", network))
        return network

    def remove_default_network(self):
        with self.lock:
            for name in _DEFAULT_FIREWALLS:
                self._compute.remove(f"{self.root}/global/firewalls/default-allow-{name}")
            self._compute.remove(f"{self.root}/global/networks/default")

    def reserve(self, zone, machine_type, count, accelerators=None, specific=True):
        """`accelerators` is like {"nvidia-tesla-t4": 1}."""
        cards = [
            {"accelerator_type": kind, "accelerator_count": number}
            for kind, number in (accelerators or {}).items()
        ]
        properties = {"machine_type": machine_type, "guest_accelerators": cards}
        held = {"count": count, "in_use_count": 0, "instance_properties": properties}
        reservation = compute_v1.Reservation(
            name=f"reservation-{len(self.reservations) + 1}",
            status="READY",
            specific_reservation=held,
            specific_reservation_required=specific,
        )
        return self.add(f"zones/{zone}/reservations", reservation).name

    def seed(self, zone, instances):
        """Adds instances that have no machine behind them."""
        with self.lock:
            for each in instances:
                each.status = each.status or "RUNNING"
                self._compute.register(f"{self.root}/zones/{zone}/instances/{each.name}", each)

    def leftovers(self):
        with self.lock:
            kinds = set(self.store) - {"operations", "subnetworks"}
            return sorted({path for kind in kinds for path in self.store[kind]} - self.given)

    def fail(self, method, status, reason, message="", *, times=1, after=False):
        """A reason in capitals is a gRPC status if there is such a one, and else an ErrorInfo's."""
        is_status = reason in code_pb2.Code.DESCRIPTOR.values_by_name
        extra = {"status" if is_status else "cause": reason} if reason and reason.isupper() else {}
        fault = Refusal(status, reason, message or reason, **extra) if status else _Hangup()
        self.faults[method] += [(fault, after)] * times

    def fail_operation(self, method, code, message=""):
        statuses = [status for start, status in _HTTP_STATUSES.items() if start in str(code)]
        self.operation_faults[method].append(Failure(code, message or str(code), *statuses))

    def _guest_path(self, name):
        (path,) = [path for path in list(self.guests) if last(path) == name]
        return path

    def vm(self, name, worker=0):
        return self.guests[self._guest_path(name)][worker].vm

    def give_notice(self, name):
        for guest in self.guests[self._guest_path(name)]:
            guest.noticed = True

    def preempt(self, name):
        with self.lock:
            path = self._guest_path(name)
            if collection_of(path) == "nodes":
                self._tpu.preempt(path)
            elif self.get(path).scheduling.instance_termination_action == "DELETE":
                operation = compute_v1.Operation(
                    operation_type="compute.instances.preempted",
                    status="DONE",
                    target_link=LINK + path,
                    end_time=now(),
                )
                zone = path.rsplit("/", 2)[0]
                self._compute.register(f"{zone}/operations/systemevent-{name}", operation)
                self._compute.destroy(path)
            else:
                self._compute.shut_down(path)

    def _write_key(self):
        key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
        public_format = serialization.PublicFormat.SubjectPublicKeyInfo
        self._public_key = key.public_key().public_bytes(pem, public_format)
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        account = {
            "type": "service_account",
            "project_id": self.project,
            "private_key_id": "test",
            "private_key": key.private_bytes(pem, *plain).decode(),
            "client_email": f"tester@{self.project}.iam.gserviceaccount.com",
            "token_uri": f"{self.url}/token",
        }
        path = Path(self._folder.name, "service-account.json")
        path.write_text(json.dumps(account))
        return str(path)

    def _is_signed(self, token):
        try:
            return bool(jwt.decode(token, self._public_key, clock_skew_in_seconds=10))
        except ValueError:
            return False

    def _answer(self, verb, target, headers, body, caller):
        url = urlsplit(target)
        try:
            if url.path.startswith("/computeMetadata/"):
                return self._metadata(url.path, headers, caller)
            with self.lock:
                if (verb, url.path) == ("POST", "/token"):
                    return self._grant(dict(parse_qsl(body.decode())))
                for route in self._routes:
                    if route.verb == verb and (match := re.fullmatch(route.pattern, url.path)):
                        try:
                            return 200, self._call(route, match, url.query, headers, body)
                        except Refusal as refusal:
                            return refusal.code, refusal.to_json(route.api)
                return 404, "Not Found"
        except _Hangup:
            raise
        except Exception as crash:
            self._crashes.append(crash)
            return 500, Refusal(500, "internalError", repr(crash)).to_json(COMPUTE)

    def _grant(self, form):
        if self.revoked or not self._is_signed(form.get("assertion", "")):
            return 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
        self._tokens.add(token := secrets.token_urlsafe())
        return 200, {"access_token": token, "expires_in": 3599, "token_type": "Bearer"}

    def _find_guest(self, wanted):
        owned = [(path, guest) for path, guests in list(self.guests.items()) for guest in guests]
        return next(((path, guest) for path, guest in owned if wanted(guest)), (None, None))

    def _metadata(self, path, headers, caller):
        vm = self.vms.owner_of(caller)
        _, guest = self._find_guest(lambda guest: guest.vm is vm)
        if guest is None or headers.get("Metadata-Flavor") != "Google":
            return 403, "Missing Metadata-Flavor:Google header, or not an instance."
        key = path.removeprefix("/computeMetadata/v1/instance/")
        if key == "preempted":
            return 200, "TRUE" if guest.noticed else "FALSE"
        if key == "service-accounts/default/token" and guest.scopes is not None:
            token = {"access_token": guest.token, "expires_in": 3599, "token_type": "Bearer"}
            return 200, json.dumps(token, separators=(",", ":"))
        return 404, "Not Found"

    def _call(self, route, match, query, headers, body):
        path = match[0][match[0].index("projects/") :]
        request = parse(route, match.groupdict(), dict(parse_qsl(query)), body)
        self.requests.append((route.method, request))
        self.calls.append((route.method, route.body_field and getattr(request, route.body_field)))
        self._authorize(route, path, headers.get("Authorization", "").removeprefix("Bearer "))
        fault, after = self.faults[route.method].pop(0) if self.faults[route.method] else (None, 0)
        if fault and not after:
            raise fault
        key = route.method, path, getattr(request, "request_id", "")
        if key in self.request_ids:
            answer = self.get(self.request_ids[key])
        else:
            answer = route.handle(path, request)
            if key[2]:
                link = getattr(answer, "self_link", answer.name)
                self.request_ids[key] = link[link.index("projects/") :]
        if fault:
            raise fault
        return answer if isinstance(answer, dict) else json_format.MessageToDict(raw(answer))

    def _authorize(self, route, path, token):
        own, guest = self._find_guest(lambda guest: guest.token == token)
        if not guest and (self.revoked or not (token in self._tokens or self._is_signed(token))):
            message = "Request had invalid authentication credentials."
            raise Refusal(401, "authError", message, cause="ACCESS_TOKEN_TYPE_UNSUPPORTED")
        if route.api in self.disabled:
            message = f"{route.api} has not been used in project {self.project} before or it is "
            message += "disabled. Enable it, then retry."
            extra = {"cause": "SERVICE_DISABLED", "consumer": self.root}
            raise Refusal(403, "accessNotConfigured", message, **extra)
        if guest:
            self._authorize_guest(route, path, own, guest.scopes)
        elif path.split("/")[1] == self.project:  # Public images are for all to read.
            self.demand(path, *route.permissions)

    def _authorize_guest(self, route, path, own, scopes):
        enough = {CLOUD_PLATFORM, f"https://www.googleapis.com/auth/{route.api.split('.')[0]}"}
        if enough.isdisjoint(scopes):
            message = "Request had insufficient authentication scopes."
            cause = "ACCESS_TOKEN_SCOPE_INSUFFICIENT"
            raise Refusal(403, "insufficientPermissions", message, cause=cause)
        queued = getattr(self.get(own), "queued_resource", None)
        if re.sub("[:/]stop$", "", path) not in (own, queued):
            raise Refusal(403, "forbidden", f"A guest may only act on itself, not on '{path}'")

    def _project_routes(self):
        api, method = "cloudresourcemanager.googleapis.com", "projects.testIamPermissions"
        pattern = f"/v1/{self.root}:testIamPermissions"
        yield Route(api, method, "POST", pattern, Struct, None, [], self._test_permissions)
        api, method = "serviceusage.googleapis.com", "services.enable"
        pattern, rights = f"/v1/{self.root}/services/[^/]+:enable", [f"serviceusage.{method}"]
        yield Route(api, method, "POST", pattern, Empty, None, rights, self._enable)

    def _test_permissions(self, path, request):
        asked = json_format.MessageToDict(request).get("permissions", [])
        valid = all(re.fullmatch(r"\w+\.\w+\.\w+", each) for each in asked) and len(asked) <= 100
        require(valid and set(request) == {"permissions"}, "permissions", asked, "Not valid.")
        held = [each for each in asked if self.allowed is None or each in self.allowed]
        return {"permissions": held} if held else {}

    def _enable(self, path, request):
        name = last(path).removesuffix(":enable")
        if not name.endswith(".googleapis.com"):
            raise not_found(name)
        self.disabled.discard(name)
        return {"name": "operations/noop.DONE_OPERATION", "done": True}
