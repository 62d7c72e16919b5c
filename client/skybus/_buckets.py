"""The calls about the buckets that tasks have named."""

import time
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import quote

from skybus._calls import Caller, given
from skybus._errors import SkybusError
from skybus._resources import parse

_LONGEST_PAUSE_SECONDS = 2


@dataclass(frozen=True)
class Bucket:
    id: str
    name: str
    store: str
    url: str
    region: str | None
    status: str  # CREATING, READY or DELETING; and from `delete`, DELETED or FORGOTTEN
    reason: str | None
    ours: bool  # Skybus made it. No other bucket is ever deleted.
    persistent: bool
    used_by: list[str]
    owner: str
    workspace: str
    created_at: datetime
    last_used_at: datetime


class Storage(Caller):
    """The workspace's buckets. Get one as `Client.storage`."""

    def delete(
        self, name: str, *, store: str | None = None, forget: bool = False, wait: bool = True
    ) -> Bucket:
        """With all that is in it. One that Skybus did not make is only forgotten."""
        self._calls.hand_over_environment()
        path, query = f"/buckets/{quote(name, safe='')}", given(store=store, forget=forget)
        bucket, pause = parse(Bucket, self._transport.call("DELETE", path, query)), 0.05
        while wait and bucket.status == "DELETING":
            if bucket.reason:
                raise SkybusError(
                    f"Bucket {name} is not deleted yet: {bucket.reason}.",
                    "Skybus goes on trying. --forget makes it stop.",
                )
            time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE_SECONDS))
            listed = (each for each in self.list() if each.id == bucket.id)
            bucket = next(listed, replace(bucket, status="DELETED"))
        if wait and bucket.status == "READY":
            raise SkybusError(f"Bucket {name} is kept: {bucket.reason}.")
        return bucket

    def list(self) -> list[Bucket]:
        return [parse(Bucket, each) for each in self._transport.pages("/buckets", {})]
