"""Certificates that settings name, loaded with errors that say which setting is at fault."""

import logging
import os
import ssl
from collections.abc import Mapping
from typing import NoReturn

log = logging.getLogger(__name__)

SERVED = "SKYBUS_TLS"


class CertificateError(OSError):
    pass


def require_readable(setting: str, path: str) -> None:
    if "-----BEGIN" in path:  # It must not be repeated in a message.
        raise CertificateError(f"{setting} takes a file's path, not what the file holds.")
    try:
        with open(path, "rb"):
            return
    except OSError as error:
        raise CertificateError(f"{setting} is {path}: {error.strerror}.") from None


def client_context(environ: Mapping[str, str], prefix: str) -> ssl.SSLContext | None:
    """From PREFIX_CA_FILE, _CERT_FILE and _KEY_FILE. None if none of them is set."""
    setting = f"{prefix}_CA_FILE"
    authority, pair = environ.get(setting) or None, _pair(environ, prefix)
    if not (authority or pair):
        return None
    if authority:
        require_readable(setting, authority)
    try:
        context = ssl.create_default_context(cafile=authority)
    except ssl.SSLError:
        raise CertificateError(f"{setting} is {authority}, which has no PEM certificate.") from None
    if pair:
        _load(context, _settings_of(prefix), *pair)
    return context


class Served:
    """The certificate that a process serves. A renewed one needs no restart."""

    def __init__(self, certificate: str, key: str) -> None:
        self._files = certificate, key
        self._stamp = self._read_stamp()
        self.context = self._newest = self._make_context()
        self.context.sni_callback = self._choose  # Also called for a client that sends no name.

    @classmethod
    def named_in(cls, environ: Mapping[str, str]) -> "Served | None":
        pair = _pair(environ, SERVED)
        return cls(*pair) if pair else None

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._newest = self._make_context()
            except CertificateError as error:  # The other file may be about to change too.
                log.warning("Keeping the last good certificate: %s", error)
        connection.context = self._newest

    def _make_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        _load(context, _settings_of(SERVED), *self._files)
        return context

    def _read_stamp(self) -> list[tuple[int, int, int]]:
        try:
            return [(s.st_ino, s.st_mtime_ns, s.st_size) for s in map(os.stat, self._files)]
        except OSError:
            return []


def check_pair(settings: tuple[str, str], certificate: str, key: str) -> None:
    """`settings` are the names under which the two were given."""
    for setting, path in zip(settings, (certificate, key), strict=True):
        require_readable(setting, path)
    _load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), settings, certificate, key)


def _settings_of(prefix: str) -> tuple[str, str]:
    return f"{prefix}_CERT_FILE", f"{prefix}_KEY_FILE"


def _pair(environ: Mapping[str, str], prefix: str) -> tuple[str, str] | None:
    settings = _settings_of(prefix)
    certificate, key = map(environ.get, settings)
    if certificate and key:
        check_pair(settings, certificate, key)
        return certificate, key
    if certificate or key:
        raise CertificateError(f"Set both {' and '.join(settings)}, or neither.")
    return None


def _load(context: ssl.SSLContext, settings: tuple[str, str], certificate: str, key: str) -> None:
    its_certificate, its_key = f"{settings[0]} ({certificate})", f"{settings[1]} ({key})"

    def refuse_password() -> NoReturn:  # OpenSSL would ask on the terminal.
        raise CertificateError(f"{its_key} is encrypted. Remove its password with `openssl pkey`.")

    try:
        context.load_cert_chain(certificate, key, refuse_password)
    except CertificateError:
        raise
    except OSError as error:
        if getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise CertificateError(f"{its_key} is not the key of {its_certificate}.") from None
        problem = f"{its_certificate} and {its_key} are not a PEM certificate and its key"
        raise CertificateError(f"{problem}: {error}") from None
