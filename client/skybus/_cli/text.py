"""Makes text safe for a terminal, and lays it out in columns."""

import re
import unicodedata
from collections.abc import Callable, Sequence

GAP = "  "
NARROWEST_COLUMN = 20  # Shrinking a column further would make it harder to read than no table.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Spells out control characters, so that nobody's text can steer the terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def wrap(text: str, columns: int) -> list[str]:
    """Breaks at spaces where it can."""
    lines: list[str] = []
    line, used = "", 0
    for character in text:
        used += width(character)
        if used > columns and line:
            if character == " ":
                lines.append(line)
                line, used = "", 0
                continue
            head, _, rest = line.rpartition(" ")
            if not head or width(rest + character) > columns:
                head, rest = line, ""
            lines.append(head)
            line, used = rest, width(rest + character)
        line += character
    return [*lines, line] if line or not lines else lines


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    columns: int | None,
    paint: Callable[[str, str], str] = lambda title, text: text,
) -> list[str]:
    """Long cells wrap. Where even that cannot fit, each row becomes a block of lines."""
    cells = [[harmless("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(header, *cells, strict=True)]
    while columns and (excess := sum(widths) + len(GAP) * (len(widths) - 1) - columns) > 0:
        widest = max(range(len(widths)), key=lambda index: (widths[index], index))
        if widths[widest] <= NARROWEST_COLUMN:
            return _blocks(header, cells, columns, paint)
        others = [size for index, size in enumerate(widths) if index != widest]
        floor = max(NARROWEST_COLUMN, widths[widest] - excess, *others)
        widths[widest] = min(floor, widths[widest] - 1)
    lines = []
    for row in (header, *cells):
        wrapped = [wrap(cell, size) for cell, size in zip(row, widths, strict=True)]
        for number in range(max(map(len, wrapped))):
            parts = ["".join(cell[number : number + 1]) for cell in wrapped]
            padded = (
                paint(title, part) + " " * (size - width(part))
                for title, part, size in zip(header, parts, widths, strict=True)
            )
            lines.append(GAP.join(padded).rstrip())
    return lines


def _blocks(
    header: Sequence[str], cells: list[list[str]], columns: int, paint: Callable[[str, str], str]
) -> list[str]:
    indent = max(map(len, header)) + len(GAP)
    lines = []
    for row in cells:
        lines.append("")
        for title, cell in zip(header, row, strict=True):
            for number, part in enumerate(wrap(cell, max(columns - indent, 2))):
                lines.append(("" if number else title).ljust(indent) + paint(title, part))
    return lines[1:]
