"""Calls the gateway as a job with `api_server_access` would, from the test's own process."""

import httpx

from tests.system.deployment import wait_for_file
from tests.waiting import LIMIT_SECONDS, until


def telling(folder, name="$SKYBUS_NODE_RANK"):
    """A script that writes its endpoint and token to a file, and waits for the file `go`."""
    path = f"{folder}/{name}"
    tell = f'echo "$SKYBUS_ENDPOINT $SKYBUS_TOKEN" >{path}.new; mv {path}.new {path}'
    return f"{tell}; {wait_for_file(folder / 'go')}"


class AsJob:
    def __init__(self, told, workspace="default"):
        until(told.exists)
        self.endpoint, self.token = told.read_text().split()
        self._workspace = workspace

    def call(self, method, path, *, token=None, headers=(), workspace=None, **options):
        token = self.token if token is None else token
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.request(
            method,
            self.endpoint + path,
            headers=bearer | dict(headers),
            params={"workspace": workspace or self._workspace},
            timeout=LIMIT_SECONDS,
            trust_env=False,
            **options,
        )

    def status(self, path="/v1/clusters", method="GET", **options):
        """None if the connection is refused or cut."""
        try:
            return self.call(method, path, **options).status_code
        except httpx.TransportError:
            return None


def await_revoked(bus, token):
    with_it = {"Authorization": f"Bearer {token}"}
    until(lambda: "ended with its job" in bus.http.get("/v1/info", headers=with_it).text)
