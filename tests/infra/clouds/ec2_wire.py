"""AWS's wire formats: requests to the dicts that boto3 takes, and dicts or errors to answers."""

import json
import re
import socketserver
from contextlib import contextmanager
from xml.sax.saxutils import escape

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.serialize import get_serializer_class
from moto.core.utils import get_service_model
from werkzeug import Request, Response
from werkzeug.serving import ThreadedWSGIServer, WSGIRequestHandler

from tests.threads import served

_MODELS = {"ec2": "ec2", "sts": "sts", "ssm": "ssm", "servicequotas": "service-quotas"}
UNSIGNED_ACTION = "AssumeRoleWithWebIdentity"
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]*)/\d+/([^/]*)/([^/]*)/aws4_request,"
    r" ?SignedHeaders=([^,]*), ?Signature=(\w+)"
)


class Refusal(Exception):
    def __init__(self, code, message="", status=400):
        self.code, self.message, self.status = code, message, status


def require(condition, code, message, status=400):
    if not condition:
        raise Refusal(code, message, status)


class Message:
    """One request."""

    service = "ec2"

    def __init__(self, request):
        self.request, self.body = request, request.get_data()

    def parse(self):
        signed = _AUTHORIZATION.fullmatch(self.request.headers.get("Authorization", ""))
        if self.request.values.get("Action") == UNSIGNED_ACTION:
            facts = None, None, "sts", None, None
        else:
            require(signed and signed[3] in _MODELS, "AuthFailure", "Not signed for this one", 401)
            facts = signed.groups()
        self.key, self.region, self.service, self._signed_headers, self._signature = facts
        target = self.request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        self.action = target or self.request.values.get("Action")
        model = get_service_model(_MODELS[self.service])
        require(self.action in model.operation_names, "InvalidAction", f"{self.action} is unknown")
        self._operation = model.operation_model(self.action)
        self._protocol = {"ec2": "ec2", "sts": "query"}.get(self.service, "json")
        parts = {"values": self.request.values, "headers": self.request.headers, "body": self.body}
        self.params = PROTOCOL_PARSERS[self._protocol](self._operation, map_type=dict).parse(parts)

    def is_signed_with(self, secret):
        headers = {name: self.request.headers.get(name) for name in self._signed_headers.split(";")}
        url = self.request.host_url.rstrip("/") + self.request.environ["RAW_URI"]
        copy = AWSRequest(self.request.method, url, headers, self.body)
        copy.context["timestamp"] = self.request.headers.get("X-Amz-Date", "")
        signer = SigV4Auth(Credentials(self.key, secret), self.service, self.region)
        text = signer.string_to_sign(copy, signer.canonical_request(copy))
        return signer.signature(text, copy) == self._signature

    def answer(self, result):
        serializer = get_serializer_class(_MODELS[self.service], self._protocol)
        parts = serializer(operation_model=self._operation).serialize(result)
        return Response(parts["body"], parts["status_code"], dict(parts["headers"]))

    def refuse(self, refusal):
        error = f"<Error><Code>{refusal.code}</Code>"
        error += f"<Message>{escape(refusal.message)}</Message></Error>"
        body = {
            "ec2": f"<Response><Errors>{error}</Errors><RequestID>0</RequestID></Response>",
            "sts": f"<ErrorResponse>{error}</ErrorResponse>",
        }.get(self.service, json.dumps({"__type": refusal.code, "message": refusal.message}))
        return Response(body, refusal.status)


class _Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_request(self, *details):
        pass


class _Server(ThreadedWSGIServer):
    # HTTPServer's own would ask the DNS for the name of the address.
    server_bind = socketserver.TCPServer.server_bind


@contextmanager
def serving(address, respond):
    """Yields the URL at which `respond` turns each request into a response."""
    server = _Server(address, 0, Request.application(respond), _Handler)
    with served(server):
        yield f"http://{address}:{server.port}"
