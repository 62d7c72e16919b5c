"""Ways to look at a running server from outside."""

import http.client
from contextlib import closing
from urllib.parse import urlsplit


def status_of(endpoint, path):
    """The HTTP status, or None if nothing answers."""
    with closing(http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=60)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except ConnectionError:
            return None


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
