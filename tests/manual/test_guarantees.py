"""The page of guarantees names only tests that exist."""

import re
from collections import Counter

from tests.manual.pages import ROOT, page

PAGE = "docs/guarantees.md"


def test_each_test_that_holds_a_guarantee_exists_under_a_name_of_its_own():
    files = [*ROOT.glob("tests/**/*.py"), *ROOT.glob("services/*/*/providers/contract.py")]
    sources = "\n".join(file.read_text("utf-8") for file in files)
    defined = Counter(re.findall(r"^ *(?:async )?def (test_\w+)", sources, re.MULTILINE))
    named = [span for span in page(PAGE).spans if span.startswith("test_")]
    assert named
    assert {name: defined[name] for name in named if defined[name] != 1} == {}


def test_each_guarantee_names_a_test():
    rows = re.findall(r"^\| (?!Guarantee ).*", (ROOT / PAGE).read_text("utf-8"), re.MULTILINE)
    assert rows
    assert [row for row in rows if "`test_" not in row] == []
