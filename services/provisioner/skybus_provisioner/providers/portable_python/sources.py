"""Gets a whole Python installation onto the server's disk, from conda-forge or from an archive."""

import asyncio
import gzip
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from skybus_provisioner.providers.portable_python.layout import MACHINES
from skybus_provisioner.providers.protocol import ProviderError, Rejected

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_MEMBERS = 500_000
_GLIBC = "2.34"
_UNUSED_FOLDERS = {"include", "site-packages", "terminfo"}
_OTHERWISE = "or set python_archive in config.yaml to a relocatable Python"


def fetch(machine: str, scratch: Path) -> Path:
    try:
        import rattler
    except ImportError:
        raise Rejected(
            "The node has no Python, and Skybus needs an extra to fetch one. Run "
            f"pip install 'skybus[portable-python]' on the server, {_OTHERWISE}."
        ) from None

    platform = rattler.Subdir(MACHINES[machine].conda_platform)
    # These describe the node together with the glibc that we send, whatever the server is.
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__unix": "0", "__linux": "5.14", "__glibc": _GLIBC}.items()
    ]

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            ["python 3.12.* *_cpython", f"sysroot_{platform} {_GLIBC}.*"],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            platforms=[platform, "noarch"],
            virtual_packages=system,
        )
        await rattler.install(
            records,
            scratch / "prefix",
            cache_dir=scratch / "packages",
            platform=platform,
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix="/nonexistent",  # Keeps the server's paths out of the files.
        )

    try:
        asyncio.run(install())
    except Exception as error:  # Rattler's errors have no base class of their own.
        raise ProviderError(
            f"Cannot fetch a Python for {machine} nodes from conda-forge ({error}). "
            f"Let the server reach it, {_OTHERWISE}."
        ) from None
    return scratch / "prefix"


def unpack(archive: Path, scratch: Path) -> Path:
    if archive.is_dir():
        return archive
    if not hasattr(tarfile, "data_filter"):
        raise Rejected("the server's Python cannot unpack it safely, so name an unpacked folder")
    target = scratch / "unpacked"
    target.mkdir(parents=True)
    try:
        with tarfile.open(archive) as tar:
            _extract(tar, target)
    except tarfile.FilterError as error:
        raise Rejected(f"its entry {error.tarinfo.name!r} leads outside it") from None
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise Rejected("it is damaged, or is not a tar file") from None
    except PermissionError as error:
        raise Rejected(str(error)) from None
    return target


def _extract(tar: tarfile.TarFile, target: Path) -> None:
    size = 0
    for count, member in enumerate(tar, 1):
        if count > MAX_MEMBERS:
            raise Rejected(f"it has over {MAX_MEMBERS:,} entries")
        size += member.size
        if size > MAX_UNPACKED_BYTES:
            raise Rejected(f"it unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB")
        if member.isdev() or _UNUSED_FOLDERS.intersection(PurePosixPath(member.name).parts):
            continue
        try:
            tar.extract(member, target, filter="data")
        except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError):
            continue  # Packed environments have such links, to files that we do not need.
