"""The calls about volumes, and what the server tells about them."""

import base64
import os
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict, Unpack

from skybus._calls import PLAN_SECONDS, Caller, given
from skybus._errors import InvalidTaskError, from_os_error
from skybus._files import read_small
from skybus._filters import Filters, as_query
from skybus._requests import Request
from skybus._resources import parse
from skybus._transport import segment

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Volume:
    id: str
    name: str
    status: str  # CREATING, READY, IN_USE, NOT_READY or DELETING
    reason: str | None
    type: str | None
    cloud: str | None
    region: str | None
    zone: str | None
    size: int | None  # Gigabytes.
    access_mode: str | None
    use_existing: bool  # Skybus did not make it, and will not destroy it.
    labels: dict[str, str]
    resource: str | None  # What its provider calls it.
    cluster: str | None  # The cluster that it is deleted with, if any.
    used_by: list[str]  # As `cluster dev`, `job 7`, `pool NAME` or `service NAME`.
    hourly_price: float | None  # Dollars. None if that is not known.
    created_at: datetime
    last_used_at: datetime | None
    version: int
    owner: str
    workspace: str


@dataclass(frozen=True)
class VolumePlan:
    name: str
    exists: bool  # Applying it would change nothing.
    type: str | None
    cloud: str | None
    region: str | None
    zone: str | None
    size: int | None
    adds_cost: bool  # Applying it would start a bill.
    hourly_price: float | None


class VolumeSettings(TypedDict, total=False):
    """The keys of a volume's file. Each takes the place of the file's."""

    name: str | None
    type: str | None
    infra: str | None
    size: str | int | None
    use_existing: bool | None
    labels: dict[str, str] | None
    config: dict[str, Any] | None


class Volumes(Caller):
    """Disks and folders that outlast clusters. Get one as `Client.volumes`."""

    def apply(
        self,
        file: File | None = None,
        *,
        free_only: bool = False,
        wait: bool = True,
        **settings: Unpack[VolumeSettings],
    ) -> Request:
        """Makes or adopts a volume, unless it is there already. It asks about no price."""
        body = _body(file, settings) | {"free_only": free_only}
        self._calls.hand_over_environment()
        return self._calls.write("POST", "/volumes", body, wait)

    def plan(self, file: File | None = None, **settings: Unpack[VolumeSettings]) -> VolumePlan:
        """Where `apply` would put it, and at what price."""
        body = _body(file, settings)
        self._calls.hand_over_environment()
        answer = self._transport.call("POST", "/plan/volumes", body=body, wait=PLAN_SECONDS)
        return parse(VolumePlan, answer)

    def get(self, name: str) -> Volume:
        return parse(Volume, self._transport.call("GET", f"/volumes/{segment(name)}"))

    def delete(self, name: str, *, purge: bool = False, wait: bool = True) -> Request:
        """Destroys it with its data. One that was adopted is only forgotten."""
        self._calls.hand_over_environment()
        return self._calls.write("DELETE", f"/volumes/{segment(name)}", None, wait, purge=purge)

    def list(self, **filters: Unpack[Filters]) -> list[Volume]:
        items = self._transport.pages("/volumes", as_query(filters))
        return [parse(Volume, item) for item in items]


def _body(file: File | None, settings: VolumeSettings) -> dict[str, Any]:
    body = given(**settings)
    if file is None:
        return body
    try:
        source = read_small(file)
    except OSError as error:
        raise from_os_error(error, "read the volume's file") from None
    filename = os.fsencode(file).decode(errors="replace")
    if source is None:
        raise InvalidTaskError(f"{filename} is larger than 1 MiB, the limit for a volume's file.")
    return body | {"file_base64": base64.b64encode(source).decode(), "filename": filename}
