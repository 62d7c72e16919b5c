"""Reads what a loader reads of a 64-bit, little-endian ELF file."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from skybus_provisioner.providers.protocol import Rejected

_MAGIC = b"\x7fELF\x02\x01"
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NULL, _DT_NEEDED, _DT_STRTAB = 0, 1, 5


class Binary(NamedTuple):
    cpu: int  # The header's e_machine.
    needed: list[str]  # Shared libraries.
    stripped: bytes  # Without symbols and debugging data, which are most of a conda binary.


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


def read(path: Path) -> Binary:
    data = path.read_bytes()
    if not data.startswith(_MAGIC):
        raise Rejected(f"{path.name} is not built for 64-bit Linux")
    try:
        cpu, table, count = struct.unpack_from("<H12xQ16xH", data, 18)
        table_end = table + count * _SEGMENT.size
        segments = [_Segment(*row) for row in _SEGMENT.iter_unpack(data[table:table_end])]
        end = max(table_end, *(segment.offset + segment.size for segment in segments))
        if end <= len(data):
            return Binary(cpu, list(_needed(data, segments)), _without_sections(data[:end]))
    except (struct.error, LookupError, ValueError, TypeError):
        pass
    raise Rejected(f"{path.name} is damaged")


def _needed(data: bytes, segments: list[_Segment]) -> Iterator[str]:
    entries = []
    for dynamic in (segment for segment in segments if segment.kind == _PT_DYNAMIC):
        for tag, value in struct.iter_unpack("<qQ", data[dynamic.offset :][: dynamic.size]):
            if tag == _DT_NULL:
                break
            entries.append((tag, value))
    for tag, value in entries:
        if tag == _DT_NEEDED:
            start = _offset_of(dict(entries)[_DT_STRTAB] + value, segments)
            yield data[start : data.index(0, start)].decode()


def _offset_of(address: int, segments: list[_Segment]) -> int:
    for segment in segments:
        if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    raise LookupError(address)


def _without_sections(data: bytes) -> bytes:
    """Clears e_shoff, e_shnum and e_shstrndx."""
    return data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:]
