"""The calls about workspaces and their members."""

from dataclasses import dataclass

from skybus._calls import Caller
from skybus._resources import parse
from skybus._transport import segment


@dataclass(frozen=True)
class Workspace:
    name: str
    members: list[str]  # Admins may use it too.
    in_config: bool  # It exists for as long as the server's config.yaml names it.


class Workspaces(Caller):
    """Get one as `Client.workspaces`. Changes are for an admin."""

    def create(self, name: str) -> Workspace:
        """Does nothing to one that exists."""
        return self._call("PUT", name)

    def get(self, name: str) -> Workspace:
        return self._call("GET", name)

    def delete(self, name: str) -> Workspace:
        """Only one that has no work."""
        return self._call("DELETE", name)

    def add_member(self, name: str, user: str) -> Workspace:
        return self._call("PUT", name, "members", user)

    def remove_member(self, name: str, user: str) -> Workspace:
        return self._call("DELETE", name, "members", user)

    def list(self) -> list[Workspace]:
        """Those that you may use."""
        return [parse(Workspace, each) for each in self._transport.pages("/workspaces", {})]

    def _call(self, method: str, *parts: str) -> Workspace:
        path = "/".join(["/workspaces", *map(segment, parts)])
        return parse(Workspace, self._transport.call(method, path))
