"""How a review can end without a request."""

from skybus_shared.contracts.base import Refusal
from skybus_shared.link.frames import printable

MAX_REPLY_BYTES = 16 << 20
LONGEST_NOTE = 1000


class PolicyFailed(Exception):
    """It gave no usable answer. Anyone may read the cause, and only admins the details."""

    def __init__(self, cause: str, details: str = "") -> None:
        super().__init__(cause)
        self.details = details


def refusal(reason: str) -> Refusal:
    detail = f": {said}" if (said := plain(reason)) else "."
    return Refusal("policy-refused", f"The admin policy refuses this{detail}")


def plain(text: str) -> str:
    """One short line that is safe to store and to print."""
    return printable(text[:LONGEST_NOTE].encode(errors="replace"))
