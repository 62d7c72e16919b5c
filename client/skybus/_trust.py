"""Whose certificates the client accepts from a gateway."""

import os
import re
import ssl
from functools import cache

from skybus._errors import LocalFileError
from skybus_shared.home import Home
from skybus_shared.saved_text import decode_saved

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.S)


def context_for(own_certificate: str | None) -> ssl.SSLContext:
    """`own_certificate` is the file that the standalone server of this home serves."""
    if own_certificate:
        # It is called on loopback, which that certificate need not name.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        _load(context, "The server's certificate", own_certificate, only_first=True)
        return context
    if named := os.environ.get("SKYBUS_CA_FILE"):
        return _with_authority("SKYBUS_CA_FILE", os.path.expanduser(named))
    saved = Home.current().authority_file
    return _with_authority("The home's authority", str(saved) if os.path.lexists(saved) else None)


@cache  # Reading the system's authorities is slow.
def _with_authority(setting: str, path: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if path:
        _load(context, setting, path, only_first=False)
    return context


def _load(context: ssl.SSLContext, setting: str, path: str, *, only_first: bool) -> None:
    try:
        with open(path, "rb") as file:
            content = file.read(2**22)
    except OSError as error:
        raise LocalFileError(f"{setting} is {path}: {error.strerror}.") from None
    blocks = _CERTIFICATE.findall(decode_saved(content, "ascii", "ignore"))
    try:
        # With no PEM in it, it may be DER, as Windows exports it.
        context.load_verify_locations(
            cadata="\n".join(blocks[: 1 if only_first else None]) or content
        )
    except (ssl.SSLError, ValueError):
        raise LocalFileError(f"{setting} is {path}, which holds no certificate.") from None
