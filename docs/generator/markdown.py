"""The few pieces of Markdown that the pages are made of."""

from collections.abc import Iterable, Sequence


class Undescribed(Exception):
    pass


def described(what: str, text: str | None) -> str:
    """The text on one line. Nothing gets into a page without one."""
    if not (text and text.strip()):
        raise Undescribed(f"{what} has no description. Give it one where it is defined.")
    return " ".join(text.split())


def code(words: Iterable[object], between: str = ", ") -> str:
    return between.join(f"`{word}`" for word in words)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "|" + "".join(f" {cell} |".replace("  |", " |") for cell in map(_escaped, cells))

    return "\n".join([line(heads), "|---" * len(heads) + "|", *map(line, rows)])


def _escaped(cell: str) -> str:
    return cell.replace("|", r"\|")


def document(title: str, blocks: Iterable[str]) -> str:
    notice = "<!-- Made from the code by `make docs`. Change the descriptions there. -->"
    return "\n\n".join([notice, f"# {title}", *filter(None, blocks)]) + "\n"
