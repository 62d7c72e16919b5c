"""Text as editors and shells save it. Every command imports this, so it stays light."""

_UTF16_MARKS = b"\xff\xfe", b"\xfe\xff"  # As from Windows PowerShell.


def decode_saved(content: bytes, usual: str = "utf-8-sig", errors: str = "strict") -> str:
    return content.decode("utf-16" if content.startswith(_UTF16_MARKS) else usual, errors)
