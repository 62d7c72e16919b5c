"""Packs the pure standard library into the zip file that Python looks for by itself."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

_LEFT_OUT = {
    *("__pycache__", "curses", "dbm", "distutils", "ensurepip", "idlelib", "lib2to3"),
    *("pydoc_data", "sqlite3", "test", "tests", "tkinter", "turtledemo", "unittest", "venv"),
    *("wsgiref", "xml", "xmlrpc"),
}


def pack(library: Path, minor: int, target: Path) -> None:
    """A module goes as bytecode if the installation has that, since nodes cannot cache any."""
    with zipfile.ZipFile(target, "w") as archive:
        for source in sorted(_modules(library)):
            bytecode = source.parent / "__pycache__" / f"{source.stem}.cpython-3{minor}.pyc"
            chosen = bytecode if bytecode.is_file() else source
            name = source.with_suffix(chosen.suffix).relative_to(library).as_posix()
            archive.writestr(zipfile.ZipInfo(name), chosen.read_bytes(), zipfile.ZIP_DEFLATED)


def _modules(library: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(library):
        inner[:] = [name for name in inner if name.isidentifier() and name not in _LEFT_OUT]
        paths = (Path(folder, name) for name in names if name.endswith(".py"))
        yield from filter(Path.is_file, paths)
