"""Reads the project's Markdown: its links, headings, code blocks and code spans."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "examples/**/*.md", "services/*/*/README.md")
    for path in ROOT.glob(pattern)
)
_DIRECTIVE = re.compile(r"<!-- (given|not run): (.+?) -->\s*", re.S)


@dataclass
class Block:
    where: str
    language: str
    text: str
    given: str = ""  # Shell commands that bring about what the prose takes for granted.
    not_run: str = ""  # Why not.

    @property
    def filename(self):
        """What its first line tells the reader to save it as."""
        named = re.match(r"# (\S+\.(?:yaml|py))(,.*)?\n", self.text)
        return named and named[1]


@dataclass
class Page:
    blocks: list[Block] = field(default_factory=list)
    spans: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    anchors: set[str] = field(default_factory=set)


@cache
def page(name):
    return parse((ROOT / name).read_text(encoding="utf-8"), name)


def parse(text, name="page"):
    found, headings = Page(), Counter()
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            language = {"bash": "sh", "shell": "sh", "yml": "yaml"}.get(token.info, token.info)
            block = Block(f"{name}:{token.map[0] + 1}", language, token.content)
            if before and (said := _DIRECTIVE.fullmatch(before.content)):
                setattr(block, said[1].replace(" ", "_"), said[2])
            found.blocks.append(block)
        for child in token.children or ():
            if child.type == "code_inline":
                found.spans.append(child.content)
            elif target := child.attrs.get("href") or child.attrs.get("src"):
                found.links.append(target)
        if before and before.type == "heading_open":
            slug = _slug("".join(child.content for child in token.children))
            found.anchors.add(f"{slug}-{headings[slug]}" if headings[slug] else slug)
            headings[slug] += 1
    return found


def _slug(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def blocks(*languages):
    return [block for name in PAGES for block in page(name).blocks if block.language in languages]
