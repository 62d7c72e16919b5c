"""Turns YAML into trees, within limits.

The trees are built from libyaml's events, because PyYAML's own builder recurses without limit,
keeps the last of two equal keys and forgets spellings. No message here quotes a value, an alias
or a tag: any of them may be a secret that lacks its quotes.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from skybus_shared.spec.encoding import decode
from skybus_shared.spec.errors import quote
from skybus_shared.spec.report import Report
from skybus_shared.spec.tree import MAX_DEPTH, TOO_DEEP, VALUE_WEIGHT, Bare, Map, Mark, Seq

_NULLS = ("", "~", "null", "Null", "NULL")
_CORE = "tag:yaml.org,2002:"
_BARE_TAGS = {_CORE + name for name in ("int", "float", "bool", "null")}
_TAGS = {None, "!", *_BARE_TAGS, *(_CORE + name for name in ("str", "map", "seq", "set"))}
_NO_TAGS = "YAML tags (words after '!') are not supported"
_QUOTE_IT = "If this is text, put it in quotes."
_SYNTAX_HINTS = {
    "mapping values": "Check the indentation; text that holds ': ' needs quotes or a '|' block.",
    "cannot start any token": _QUOTE_IT,
    "alphabetic or numeric": "Text that starts with * or &, as a glob or cron may, needs quotes.",
    "expected ':'": "Write 'key: value', with a space, and indent every line of a '|' block.",
    "escape": "Use single quotes around text with backslashes.",
    "end of stream": "Close the quote.",
    "expected ','": "Close the bracket, or put the text in quotes.",
}


def read_documents(source: bytes | str, report: Report) -> list[Map]:
    """The documents that are not empty."""
    text, documents = decode(source, report), []
    for value, mark in parse(text, report):
        if isinstance(value, Map):
            documents.append(value)
        elif value is not None:
            found = "a list" if isinstance(value, list) else "plain text"
            hint = _pasting_hint(text, mark) or "Write lines like 'key: value'."
            report.abort(mark, f"expected keys and values, found {found}", hint)
    return documents


def parse(text: str, report: Report, origin: Mark | None = None) -> list[tuple[Any, Mark]]:
    """`origin` stands for every position, when the text is not from the file."""
    if text.count("%TAG") > 100:  # libyaml compares each of these directives with all the others.
        report.abort(origin or Mark(), _NO_TAGS, "Remove the %TAG lines.")
    try:
        return list(_Builder(text, report, origin).documents())
    except yaml.MarkedYAMLError as error:
        cause = error.problem or "cannot be read"
        if "nesting depth" in cause:  # libyaml scans ahead, and may reach its own limit first.
            report.abort(origin or _mark(error.problem_mark), TOO_DEEP)
        # An unclosed quote or a missing colon is noticed only further down.
        late = "end of stream" in cause or "expected ':'" in cause or "expected ','" in cause
        mark = _mark((late and error.context_mark) or error.problem_mark)
        hints = (hint for sign, hint in _SYNTAX_HINTS.items() if sign in cause)
        hint = next(hints, "Check the indentation and the quotes here and just above.")
        report.abort(origin or mark, f"invalid YAML: {cause}", _pasting_hint(text, mark) or hint)
    except yaml.reader.ReaderError as error:
        mark = Mark(text.encode().count(b"\n", 0, error.position) + 1)
        report.abort(origin or mark, "found a control character", "Remove it; YAML is plain text.")
    except UnicodeDecodeError:  # From a tag's percent escapes.
        report.abort(origin or Mark(), _NO_TAGS, _QUOTE_IT)


def _pasting_hint(text: str, mark: Mark) -> str | None:
    """Look, on this line and the last full one above, for what copying from a page leaves."""
    lines = enumerate(text.split("\n")[: mark.line], 1)
    with_content = [(number, line) for number, line in lines if line.lstrip(" ")[:1] not in "#"]
    for number, line in with_content[-2:]:
        if line.startswith("```"):
            return "Remove the ``` lines around the YAML."
        if ":\xa0" in line:
            return f"Line {number} has a no-break space after a colon; type a plain space."
        if number == mark.line and line[: len(line) - len(line.lstrip())].strip(" "):
            return "Indent with plain spaces, not tabs or no-break spaces."
    return None


def spelling(value: Map | Seq) -> str:
    """A collection as text: as written if it is in brackets, else as JSON."""
    return json.dumps(value) if value.source is None else value.source[0][value.source[1]]


def _mark(position: Any) -> Mark:
    return Mark(position.line + 1, position.column + 1)


class _Anchored(NamedTuple):
    value: object
    weight: int
    height: int


class _Builder:
    def __init__(self, text: str, report: Report, origin: Mark | None) -> None:
        self.text = text
        self.report = report
        self.origin = origin
        self.events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self.anchors: dict[str, _Anchored] = {}
        self.end = 0

    def documents(self) -> Iterator[tuple[Any, Mark]]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                yield self.node(event, 1)[0], self.mark(event)

    def mark(self, event: Any) -> Mark:
        return self.origin or _mark(event.start_mark)

    def children(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, yaml.CollectionEndEvent):
                self.end = event.end_mark.index  # type: ignore[union-attr]
                return
            yield event

    def node(self, event: Any, depth: int) -> tuple[Any, int]:
        """The value that starts at this event, and how many levels it has."""
        mark, spent = self.mark(event), self.report.spent
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        self.check_depth(depth, mark)
        if event.tag not in _TAGS:
            self.report.abort(mark, _NO_TAGS, _QUOTE_IT)
        self.report.spend(VALUE_WEIGHT + len(getattr(event, "value", "")), mark)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value, height = self.scalar(event), 0
        else:
            build = self.mapping if isinstance(event, yaml.MappingStartEvent) else self.sequence
            value, height = build(mark, depth + 1)
            if event.flow_style:
                value.source = self.text, slice(event.start_mark.index, self.end)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, self.report.spent - spent, height)
        return value, height + 1

    def check_depth(self, depth: int, mark: Mark) -> None:
        if depth > MAX_DEPTH:
            self.report.abort(mark, TOO_DEEP)

    def alias(self, event: Any, depth: int) -> tuple[Any, int]:
        mark = self.mark(event)
        if event.anchor not in self.anchors:
            self.report.abort(mark, "this alias ('*') has no complete anchor above it", _QUOTE_IT)
        value, weight, height = self.anchors[event.anchor]
        self.check_depth(depth + height, mark)
        self.report.spend(weight, mark)
        return value, height + 1

    def scalar(self, event: Any) -> str | None:
        text = str(event.value)
        if "\0" in text:
            self.report.abort(self.mark(event), "text cannot hold a NUL character")
        if event.tag in _BARE_TAGS or (event.tag is None and not event.style):
            return None if text in _NULLS else Bare(text)
        return text

    def sequence(self, _: Mark, depth: int) -> tuple[Seq, int]:
        items, height = [], 0
        for event in self.children():
            item, levels = self.node(event, depth)
            items.append((item, self.mark(event)))
            height = max(height, levels)
        return Seq(items), height

    def mapping(self, start: Mark, depth: int) -> tuple[Map, int]:
        own, inherited, height = Map(start), [], 0
        for event in self.children():
            mark = self.mark(event)
            key = self.node(event, depth)[0]
            if isinstance(key, Map | Seq):
                hint = "Fill in template placeholders such as {{ x }}, or put them in quotes."
                self.report.abort(mark, "a key must be text", hint)
            value, levels = self.node(next(self.events), depth)
            height = max(height, levels)
            if isinstance(key, Bare) and key == "<<":
                inherited += value if isinstance(value, Seq) else [value]
                continue
            key = str(getattr(event, "value", "null") if key is None else key)  # `~` is a folder.
            if key in own:
                first = own.marks[key].line
                hint = f"It is also on line {first}; keep one." if first else "Keep one."
                shown = quote(key.partition(":")[0].partition("=")[0])  # As in {TOKEN:value}.
                self.report.refuse(mark, f"duplicate key {shown}", hint)
            own.put(key, value, mark)
        if not all(isinstance(parent, Map) for parent in inherited):
            self.report.abort(start, "'<<' merges maps only", "Write '<<: *anchor'.")
        return (Map(start).overlaid(*reversed(inherited), own) if inherited else own), height
