"""Reads the two files of a task's `service.tls`."""

from skybus._errors import LocalFileError
from skybus._files import read_small
from skybus._resources import Json
from skybus_shared.saved_text import decode_saved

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
        content = read_small(path, MAX_PEM_BYTES)
    except (OSError, ValueError) as error:
        raise LocalFileError(
            f"Cannot read {subject}: {getattr(error, 'strerror', error)}.",
            "A relative path starts at the current directory, not at the task file's.",
        ) from None
    if content is None:
        raise LocalFileError(f"{subject} is larger than 64 KiB, the limit for a PEM file.")
    # Tools write notes between the blocks, in any encoding. The blocks themselves are ASCII.
    text = decode_saved(content, "ascii", "ignore")
    if "-----BEGIN " not in text:
        raise LocalFileError(
            f"{subject} is not PEM text: it has no -----BEGIN line.",
            f"If it is DER, convert it: openssl {_FROM_DER[key]} -inform der -in OLD -out NEW",
        )
    return "".join(f"{line.strip()}\n" for line in text.replace("\ufeff", "").splitlines())
