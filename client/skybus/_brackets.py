"""Git's `[...]` in patterns, where pathspec misreads escapes, classes and reversed ranges."""

import re
import string

CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": "".join(map(chr, range(33, 127))),
    "lower": string.ascii_lowercase,
    "print": "".join(map(chr, range(32, 127))),
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
FIRST_STAND_IN = 0x100  # Patterns are bytes read as Latin-1, so none has such a character.
_MEMBER = re.compile(r"\[:([^]]*):]|(\\.|[^\\])(?:-(\\.|[^]\\]))?", re.S)


def set_aside(pattern: str) -> tuple[str, dict[int, str]]:
    """Puts a stand-in for each bracket, and returns the regex of each. Raises ValueError."""
    plain, regexes, at = "", dict[int, str](), 0
    while at < len(pattern):
        if pattern[at] == "[":
            stand_in = FIRST_STAND_IN + len(regexes)
            regexes[stand_in], at = _bracket(pattern, at + 1)
            plain += chr(stand_in)
            continue
        token = pattern[at : at + (2 if pattern[at] == "\\" else 1)]
        if token == "\\":
            raise ValueError("nothing follows the backslash")
        plain += "/" if token == "\\/" else token
        at += len(token)
    return plain, regexes


def _bracket(pattern: str, at: int) -> tuple[str, int]:
    negated = pattern.startswith(("!", "^"), at)
    at += negated
    members = ""
    while not (members and pattern.startswith("]", at)):
        match = _MEMBER.match(pattern, at)
        if match is None or match[1] not in (None, *CLASSES):
            raise ValueError("the bracket is not closed, or names an unknown class")
        name, first, last = match.groups()
        if name:
            members += CLASSES[name]
        else:
            members += first[-1] + "".join(
                map(chr, range(ord(first[-1]), ord((last or first)[-1]) + 1))
            )
        at = match.end()
    return f"[{'^' * negated}{re.escape(members)}]", at + 1
