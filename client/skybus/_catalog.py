"""The server's price lists."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from skybus._calls import Caller
from skybus._errors import InvalidRequestError, LocalFileError, from_os_error
from skybus._files import read_small
from skybus._filters import listed
from skybus._plans import PriceSource
from skybus._resources import parse
from skybus._transport import segment

_MACHINES = "vms.csv"
_ZONE_NAMES = "default_az_mappings.csv"
_MAX_BYTES = 32 * 1024 * 1024
_IMPORT_SECONDS = 60
_REFRESH_SECONDS = 300


@dataclass(frozen=True)
class PriceList(PriceSource):
    rows: int
    error: str | None  # Why the last download failed.


@dataclass(frozen=True)
class BadRow:
    line: int
    cause: str


@dataclass(frozen=True)
class PriceReport:
    cloud: str
    rows: int
    skipped: int
    bad_rows: list[BadRow]  # The first hundred that were skipped.
    error: str | None  # If set, the earlier list is kept.


class Catalog(Caller):
    """Get one as `Client.catalog`. One cloud's failure is in its report, and is not raised."""

    def refresh(self, clouds: Iterable[str] = ()) -> list[PriceReport]:
        """Downloads the public lists of these clouds, or of all."""
        body = {"clouds": listed(clouds)}
        answer = self._transport.call("POST", "/catalog/refresh", body=body, wait=_REFRESH_SECONDS)
        return [parse(PriceReport, item) for item in answer["items"]]

    def remove(self, cloud: str) -> None:
        """The starter table's prices, if any, apply again."""
        self._transport.call("DELETE", f"/catalog/{segment(cloud)}")

    def import_folder(
        self, folder: str | os.PathLike[str], *, dated: datetime | None = None
    ) -> list[PriceReport]:
        """Loads each `CLOUD/vms.csv`. Without `dated`, prices are as old as their file."""
        root = Path(os.path.abspath(os.path.expanduser(folder)))
        try:
            found = [
                _file(each, _MACHINES) for each in (root, *sorted(root.iterdir())) if each.is_dir()
            ]
        except OSError as error:
            raise from_os_error(error, "read the folder") from None
        if not any(found):
            hint = f"It should have a folder for each cloud, as in aws/{_MACHINES}."
            raise LocalFileError(f"There is no {_MACHINES} in {folder}.", hint)
        return [self._import(path, dated) for path in found if path]

    def list(self) -> list[PriceList]:
        return [parse(PriceList, item) for item in self._transport.call("GET", "/catalog")["items"]]

    def _import(self, path: Path, dated: datetime | None) -> PriceReport:
        cloud = path.parent.name
        try:
            dated = dated or datetime.fromtimestamp(path.stat().st_mtime, UTC)
            query = {"dated": dated.astimezone(UTC).isoformat(), "zone_names": None}
            if zones := _file(path.parent, _ZONE_NAMES):
                content = _read(zones)
                digest = query["zone_names"] = hashlib.sha256(content).hexdigest()
                framed = f"{digest} {len(content)}\n".encode() + content
                self._transport.call("POST", "/uploads", body=framed)
            answer = self._transport.call(
                "PUT", f"/catalog/{segment(cloud)}", query, _read(path), wait=_IMPORT_SECONDS
            )
        except (InvalidRequestError, LocalFileError) as error:
            return PriceReport(cloud, 0, 0, [], error.message.rstrip("."))
        return parse(PriceReport, answer)


def _file(folder: Path, name: str) -> Path | None:
    return next(
        (p for p in sorted(folder.iterdir()) if p.name.lower() == name and p.is_file()), None
    )


def _read(path: Path) -> bytes:
    try:
        content = read_small(path, _MAX_BYTES)
    except OSError as error:
        raise from_os_error(error, "read") from None
    if content is None:
        raise LocalFileError(f"{path} is larger than {_MAX_BYTES >> 20} MiB, the limit.")
    return content
