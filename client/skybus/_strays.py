"""The calls about machines that have leaked."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from skybus._calls import Caller
from skybus._filters import listed
from skybus._resources import parse


@dataclass(frozen=True)
class Stray:
    """A machine with this installation's tag that no record knows."""

    cloud: str
    region: str | None
    zone: str | None
    key: str
    instance_id: str
    cluster_name: str | None
    found_at: datetime
    remove_at: datetime | None  # None while it is held, after a restore.
    removed_at: datetime | None
    error: str | None
    owner: str
    workspace: str


class Strays(Caller):
    """Get one as `Client.strays`. Changes are for an admin."""

    def remove(self, instances: Iterable[str]) -> list[Stray]:
        """Has these terminated now, whether they are held or not."""
        body = {"instances": listed(instances)}
        answer = self._transport.call("POST", "/strays/remove", body=body)
        return [parse(Stray, item) for item in answer["items"]]

    def resume(self) -> None:
        """After a restore, stops holding the strays that are found from now on."""
        self._transport.call("POST", "/strays/resume")

    def list(self, *, removed: bool = False) -> list[Stray]:
        """The newest first. An admin gets those of every workspace."""
        items = self._transport.pages("/strays", {"removed": removed})
        return [parse(Stray, item) for item in items]
