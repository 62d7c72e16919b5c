"""Cuts a Python installation down to the few plain files that the agent needs."""

import re
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from skybus_provisioner.providers.portable_python import elf, stdlib
from skybus_provisioner.providers.protocol import Rejected


class Machine(NamedTuple):
    cpu: int  # As in an ELF header.
    conda_platform: Literal["linux-64", "linux-aarch64"]
    loader: str


MACHINES = {
    "x86_64": Machine(62, "linux-64", "ld-linux-x86-64.so.2"),
    "aarch64": Machine(183, "linux-aarch64", "ld-linux-aarch64.so.1"),
}
LAUNCHER = "bin/python3"
MARKER = "skybus-portable"
_INTERPRETER = "libexec/python3"  # One folder down, like bin, so its own library path holds.
_OLDEST_MINOR = 8
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_+-][A-Za-z0-9._+-]*")
# Without _hashlib and _ssl there is no OpenSSL to send; hashlib falls back on the modules here.
_EXTENSIONS = {
    *("_asyncio", "_bisect", "_blake2", "_contextvars", "_ctypes", "_heapq", "_json", "_md5"),
    *("_opcode", "_posixsubprocess", "_queue", "_random", "_sha1", "_sha2", "_sha256", "_sha3"),
    *("_sha512", "_socket", "_struct", "array", "binascii", "fcntl", "grp", "math", "mmap"),
    *("resource", "select", "termios", "unicodedata", "zlib"),
}
# In UTF-8 mode no locale can call for a codec that was left out.
_SCRIPT = """\
#!/bin/sh
skybus_self=$0
[ ! -L "$0" ] || skybus_self=$(readlink -f "$0")
skybus_prefix=${{skybus_self%{launcher}}}
exec {loader} "${{skybus_prefix}}{interpreter}" -X utf8 "$@"
"""
# Options, because jobs would inherit variables. $ORIGIN is the interpreter's folder.
_LOADER = """"${{skybus_prefix}}lib/{}" --argv0 "$0" --library-path '$ORIGIN/../lib'"""


class _Python(NamedTuple):
    prefix: Path
    minor: int


def assemble(tree: Path, machine: str, result: Path) -> None:
    """`tree` holds an installation, at its top or one folder down."""
    prefix, minor = _find_python(tree)
    library = f"lib/python3.{minor}"
    interpreter = elf.read(prefix / f"bin/python3.{minor}")
    if interpreter.cpu != MACHINES[machine].cpu:
        names = {known.cpu: name for name, known in MACHINES.items()}
        built_for = names.get(interpreter.cpu, "another CPU")
        raise Rejected(f"its Python is for {built_for}, but the node is {machine}")

    binaries = {_INTERPRETER: interpreter}
    for path in (prefix / library / "lib-dynload").glob("*.so"):
        if path.name.partition(".")[0] in _EXTENSIONS:
            binaries[f"{library}/lib-dynload/{_plain(path.name)}"] = elf.read(path)
    loader = _find_loader(prefix, machine)
    wanted = [name for binary in binaries.values() for name in binary.needed]
    folders = [prefix / "lib"]
    if loader:
        wanted += [loader.name, "libgcc_s.so.1"]  # glibc opens libgcc_s to end a thread.
        folders += [loader.parent]
    binaries |= _libraries(wanted, folders)

    files = {name: binary.stripped for name, binary in binaries.items()} | {
        LAUNCHER: _launcher(loader).encode(),
        MARKER: b"",
        # Python finds its prefix by these two.
        f"{library}/os.py": (prefix / library / "os.py").read_bytes(),
        f"{library}/lib-dynload/landmark": b"",
    }
    programs = {LAUNCHER, _INTERPRETER, f"lib/{MACHINES[machine].loader}"}
    for name, data in files.items():
        (result / name).parent.mkdir(parents=True, exist_ok=True)
        (result / name).write_bytes(data)
        (result / name).chmod(0o755 if name in programs else 0o644)
    stdlib.pack(prefix / library, minor, result / f"lib/python3{minor}.zip")


def _find_python(tree: Path) -> _Python:
    for pattern in ("lib/python3.*/os.py", "*/lib/python3.*/os.py"):
        found = [
            _Python(landmark.parents[2], int(match[1]))
            for landmark in sorted(tree.glob(pattern))
            if (match := re.fullmatch(r"python3\.(\d+)", landmark.parent.name))
            and (landmark.parents[2] / "bin" / match[0]).is_file()
        ]
        if found:
            newest = max(found, key=lambda python: python.minor)
            if newest.minor < _OLDEST_MINOR:
                raise Rejected(f"it holds Python 3.{newest.minor}, not 3.{_OLDEST_MINOR} or later")
            return newest
    raise Rejected(
        "it holds no Python: bin/python3.N and lib/python3.N must be at its top or one folder down"
    )


def _find_loader(prefix: Path, machine: str) -> Path | None:
    """The loader of a glibc in the prefix. One before 2.33 cannot set argv[0], so is of no use."""
    for folder in (f"{machine}-conda-linux-gnu/sysroot/lib64", "lib64", "lib"):
        loader = prefix / folder / MACHINES[machine].loader
        if loader.is_file() and b"--argv0" in loader.read_bytes():
            return loader
    return None


def _libraries(wanted: list[str], folders: list[Path]) -> dict[str, elf.Binary]:
    """Those, and all that they need. What is in none of the folders must come from the node."""
    found: dict[str, elf.Binary] = {}
    while wanted:
        name = PurePosixPath(wanted.pop()).name  # It may be written as $ORIGIN/../lib/NAME.
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path and (place := f"lib/{_plain(name)}") not in found:
            found[place] = elf.read(path)
            wanted += found[place].needed
    return found


def _plain(name: str) -> str:
    if not _PLAIN_NAME.fullmatch(name):
        raise Rejected(f"the file name {name!r} may hold only letters, digits and ._+-")
    return name


def _launcher(loader: Path | None) -> str:
    start = _LOADER.format(loader.name) if loader else ""
    return _SCRIPT.format(launcher=LAUNCHER, loader=start, interpreter=_INTERPRETER)
