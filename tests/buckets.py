"""An S3 server on loopback, which is moto, behind a front that can go down or refuse."""

from contextlib import contextmanager
from uuid import uuid4

import httpx
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.threads import served

SECRET = "a-secret-access-key"


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Buckets:
    def __init__(self):
        self._s3 = create_backend_app("s3")
        self.fault = None  # The status and code to answer with.
        self.fault_for = lambda environ: None  # The same, for some requests.
        self.refused = 0
        self.heard = {}
        self.url = None

    def __call__(self, environ, respond):
        self.heard = environ
        if not (fault := self.fault or self.fault_for(environ)):
            # GCS's client escapes the slashes in a name.
            environ["RAW_URI"] = environ["REQUEST_URI"] = environ["RAW_URI"].replace("%2F", "/")
            return self._s3(environ, respond)
        self.refused += 1
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        status, code = fault
        respond(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Signed>{SECRET}</Signed></Error>".encode()]

    def settings(self, scheme="s3"):
        """Those of a new bucket. With an endpoint and keys, no metadata address is asked."""
        name = f"b{uuid4().hex}"
        httpx.put(f"{self.url}/{name}", trust_env=False, verify=False).raise_for_status()
        return {
            "SKYBUS_OBJECT_STORE": f"{scheme}://{name}/team/skybus",
            "SKYBUS_OBJECT_STORE_ENDPOINT": self.url,
            "SKYBUS_OBJECT_STORE_ACCESS_KEY_ID": "an-access-key",
            "SKYBUS_OBJECT_STORE_SECRET_ACCESS_KEY": SECRET,
        }


@contextmanager
def bucket_server(tls=None, host="127.0.0.1"):
    buckets = Buckets()
    server = make_server(host, 0, buckets, True, request_handler=Quiet, ssl_context=tls)
    buckets.url = f"{'https' if tls else 'http'}://{host}:{server.port}"
    with served(server):
        yield buckets
