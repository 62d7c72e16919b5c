"""Reads the two files of a task's `service.tls`."""

import codecs
import os

from skybus._errors import LocalFileError
from skybus._resources import Json

MAX_PEM_BYTES = 64 * 1024
_FROM_DER = {"keyfile": "pkey", "certfile": "x509"}


def tls_fields(task: Json) -> dict[str, str]:
    """For a request's body. `task` is as `validate` describes it."""
    if not (paths := (task.get("service") or {}).get("tls")):
        return {}
    return {
        "tls_key": _read_pem("keyfile", paths["keyfile"]),
        "tls_certificate": _read_pem("certfile", paths["certfile"]),
    }


def _read_pem(key: str, path: str) -> str:
    if "-----BEGIN " in path:  # It must not be repeated in a message.
        raise LocalFileError(f"service.tls.{key} takes a file's path, not what the file holds.")
    subject = f"service.tls.{key} ({path})"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_PEM_BYTES + 1)
    except (OSError, ValueError) as error:
        raise LocalFileError(
            f"Cannot read {subject}: {getattr(error, 'strerror', error)}.",
            "A relative path starts at the current directory, not at the task file's.",
        ) from None
    if len(content) > MAX_PEM_BYTES:
        raise LocalFileError(f"{subject} is larger than 64 KiB, the limit for a PEM file.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Tools write notes between the blocks, in any encoding. The blocks themselves are ASCII.
    text = content.decode("utf-16" if is_wide else "ascii", errors="ignore")
    if "-----BEGIN " not in text:
        raise LocalFileError(
            f"{subject} is not PEM text: it has no -----BEGIN line.",
            f"If it is DER, convert it: openssl {_FROM_DER[key]} -inform der -in OLD -out NEW",
        )
    return "".join(f"{line.strip()}\n" for line in text.replace("\ufeff", "").splitlines())
