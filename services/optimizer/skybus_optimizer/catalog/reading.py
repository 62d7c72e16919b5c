"""Reads SkyPilot's CSV format, as published or as a spreadsheet saves it. Pure."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from operator import itemgetter

from skybus_optimizer.catalog.rows import Oddity, Place, Row, Shape, Unreadable
from skybus_shared.spec.errors import quote

Complain = Callable[[int, str], None]  # Takes a line's number, and what is wrong with it.

MAX_ROWS = 500_000
_MAX_LINE = 4096
_MAX_TITLE = 10
_MAX_NAME = 100
_LARGEST_NUMBER = 1e7
_NEEDED = ("InstanceType", "vCPUs", "MemoryGiB", "Price", "Region")
_OF_SHAPE = (
    *("InstanceType", "vCPUs", "MemoryGiB", "AcceleratorName", "AcceleratorCount", "GpuInfo"),
    *("Arch", "LocalDiskType", "NVMeSupported", "LocalDiskSize", "LocalDiskCount", "StorageGiB"),
)
_GPU_MEMORY = re.compile(r"""SizeInMiB['"]: ?['"]?(\d{1,7}(?:\.\d{1,9})?)""")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1.800 is 1.8, or 1800.
_BLANKS = ("", "nan", "n/a", "none", "null", "-")


class Table:
    """A CSV file, read line by line so that a stray quote costs only its own row."""

    def __init__(self, content: bytes, needed: tuple[str, ...]) -> None:
        self._lines = enumerate(
            io.TextIOWrapper(io.BytesIO(content), _encoding(content), "replace"), 1
        )
        first = ""
        # A spreadsheet may have a title above its header.
        for _, line in islice(
            (each for each in self._lines if not _is_filler(each[1])), _MAX_TITLE
        ):
            header, first = line[:_MAX_LINE], first or line.strip()
            self._delimiter = max(",;\t|", key=header.count)
            self._names = [_plain(name) for name in self._split(header)]
            if _plain(needed[0]) in self._names:
                break
        else:
            found = f"its first line is {quote(first)}" if first else "it is empty"
            raise Unreadable(f"it has no column {needed[0]}: {found}")
        if missing := [name for name in needed if _plain(name) not in self._names]:
            raise Unreadable(f"it has no column {', '.join(missing)}")
        if twice := [name for name in needed if self._names.count(_plain(name)) > 1]:
            raise Unreadable(f"it has the column {twice[0]} twice")
        self._groups_by = _grouping_mark(content, self._delimiter)

    def columns(self, *names: str) -> Callable[[list[str]], tuple[str, ...]]:
        """Picks these from a row. One that the file lacks reads as empty."""
        return itemgetter(
            *(self._names.index(_plain(n)) if _plain(n) in self._names else -1 for n in names)
        )

    def rows(self, complain: Complain) -> Iterator[tuple[int, list[str]]]:
        width = len(self._names)
        for number, line in self._lines:
            if number > MAX_ROWS:
                raise Unreadable(f"it has more than {MAX_ROWS:,} lines")
            if len(line) > _MAX_LINE:
                complain(number, f"the line is longer than {_MAX_LINE} characters")
            elif not _is_filler(line):
                fields = self._split(line)
                # Azure's list ends in an unquoted V1,V2.
                spills = self._names[-1] == "generation" and all(
                    extra[:1] == "V" for extra in fields[width - 1 :]
                )
                if len(fields) < width or (any(fields[width:]) and not spills):
                    complain(number, f"it has {len(fields)} fields, and the header has {width}")
                else:
                    fields.append("")
                    yield number, fields

    def number(self, text: str, column: str) -> float | None:
        plain = text.strip().removeprefix("$")
        if plain.lower() in _BLANKS:
            return None
        if self._groups_by and _EITHER_WAY.fullmatch(plain):
            plain = plain.replace(self._groups_by, "")
        if "," in plain or " " in plain or not plain.isascii():
            plain = self._ungrouped(plain, is_price=column.endswith("Price"))
        try:
            value = float(plain)
        except ValueError:
            raise ValueError(f"{column} is {quote(text)}, which is not a number") from None
        if not 0 <= value <= _LARGEST_NUMBER:
            raise ValueError(f"{column} is {quote(text)}, which is out of range")
        return value

    def _ungrouped(self, text: str, *, is_price: bool) -> str:
        """Between commas, "1,234" could be either a large price or a small one, so it stays."""
        text = re.sub(r"(?<=\d)\s(?=\d{3}(?!\d))", "", text)
        if self._delimiter != "," and re.fullmatch(r"\d+(\.\d{3})*,\d+", text):
            return text.replace(".", "").replace(",", ".")
        is_grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text)
        return text.replace(",", "") if is_grouped and ("." in text or not is_price) else text

    def _split(self, line: str) -> list[str]:
        line = line.rstrip("\n")
        if '"' not in line:
            return line.split(self._delimiter)
        return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))


def read_rows(
    content: bytes, complain: Complain, zone_names: Mapping[str, str] = {}
) -> Iterator[Row]:
    table = Table(content, _NEEDED)
    of_shape, of_place = table.columns(*_OF_SHAPE), table.columns("Region", "AvailabilityZone")
    of_prices = table.columns("Price", "SpotPrice")
    shapes: dict[tuple[str, ...], Shape] = {}
    places: dict[tuple[str, ...], Place] = {}
    for line, fields in table.rows(complain):
        try:
            if (written := of_shape(fields)) not in shapes:
                shapes[written] = _shape(table, dict(zip(_OF_SHAPE, written, strict=True)))
            if (where := of_place(fields)) not in places:
                region, zone = (_name(text) or None for text in where)
                name = zone_names.get(zone or "")
                places[where] = Place(region, name, zone) if name else Place(region, zone)
            price, spot = of_prices(fields)
            prices = table.number(price, "Price"), table.number(spot, "SpotPrice")
        except ValueError as error:
            complain(line, str(error))
        else:
            yield Row(shapes[written], places[where], *prices, line)


def read_zone_names(content: bytes) -> dict[str, str]:
    """Maps a zone's id to its name."""
    columns = "AvailabilityZone", "AvailabilityZoneName"
    table = Table(content, columns)
    pick = table.columns(*columns)
    pairs = (pick(fields) for _, fields in table.rows(lambda line, cause: None))
    return {zone.strip(): name.strip() for zone, name in pairs if name.isprintable()}


def _shape(table: Table, written: dict[str, str]) -> Shape:
    def number(column: str) -> float:
        return table.number(written[column], column) or 0

    name, accelerator = _name(written["InstanceType"]), _name(written["AcceleratorName"])
    if not (name or accelerator):
        raise ValueError("it has neither an InstanceType nor an AcceleratorName")
    if name.lower() in ("total", "sum", "grand total", "average"):
        raise ValueError("it sums up other rows")
    for column in ["vCPUs", "MemoryGiB"] * bool(name) + ["AcceleratorCount"] * bool(accelerator):
        if not number(column):
            raise ValueError(f"{column} is missing")
    mebibytes = _GPU_MEMORY.search(written["GpuInfo"])
    oddity: Oddity | None = None
    if written["Arch"].strip().lower().startswith(("arm", "aarch")):
        oddity = "Arm"
    elif not accelerator and number("AcceleratorCount"):  # The list does not say what they are.
        oddity = "special-purpose"
    has_ssd = written["LocalDiskType"].strip().lower() == "ssd"
    return Shape(
        instance_type=name,
        cpus=number("vCPUs"),
        memory=number("MemoryGiB"),
        accelerator=accelerator,
        gpus=number("AcceleratorCount") if accelerator else 0,
        gpu_memory=(float(mebibytes[1]) / 1024 or None) if accelerator and mebibytes else None,
        oddity=oddity,
        local_disk=number("LocalDiskSize") * number("LocalDiskCount") if has_ssd else 0,
        nvme=written["NVMeSupported"].strip().lower() == "true",
        largest_disk=number("StorageGiB") or None,
    )


def _name(text: str) -> str:
    name = text.replace("\xa0", " ").strip()
    if len(name) > _MAX_NAME or not name.isprintable():
        raise ValueError(f"{quote(name)} is too long for a name, or has a control character")
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise ValueError(f"{quote(name)} is not UTF-8")
    return name


def _plain(column: str) -> str:
    return re.sub(r"[^a-z0-9]", "", column.lower())


def _is_filler(line: str) -> bool:
    return line.startswith(("#", "sep=")) or not line.strip(" ,;\t\n\x1a")


def _grouping_mark(content: bytes, delimiter: str) -> str | None:
    """The mark between thousands, if the numbers that leave no doubt all use the other one."""
    if delimiter == ",":
        return None
    edge = rf'[{delimiter}"$\r\n]'
    text = content.decode(_encoding(content), "replace")
    numbers = re.finditer(rf"{edge}(\d{{1,20}}([.,])\d{{1,20}})(?={edge}|\Z)", text)
    decimal = {number[2] for number in numbers if not _EITHER_WAY.fullmatch(number[1])}
    return {",": ".", ".": ","}.get("".join(decimal))


def _encoding(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return {0: "utf-16-be", 1: "utf-16-le"}.get(content.find(0, 0, 2), "utf-8-sig")
