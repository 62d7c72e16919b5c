"""The manual leads nowhere that does not exist, and every page can be found."""

import os
import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import PAGES, ROOT, page, parse

FOLDERS = "benchmarks", "client", "deploy", "docs", "examples", "services", "shared", "tests"
SOURCES = ".py", ".ts", ".yaml", ".yml"


def targets(name):
    for link in page(name).links:
        if not (url := urlsplit(link)).scheme:
            path = os.path.join(os.path.dirname(name), unquote(url.path)) if url.path else name
            yield link, os.path.normpath(path), url.fragment


def leads_somewhere(path, anchor):
    return (ROOT / path).exists() and (not anchor or anchor in page(path).anchors)


def test_anchors_are_as_github_makes_them():
    text = "# A `b.c`: it's\n## 1. Go\n## Go\n## Go\n```sh\n# Not one\n```"
    assert parse(text).anchors == {"a-bc-its", "1-go", "go", "go-1"}


@pytest.mark.parametrize("name", PAGES)
def test_links_and_named_files_exist(name):
    assert [link for link, *target in targets(name) if not leads_somewhere(*target)] == []
    paths = (s for s in page(name).spans if re.fullmatch(rf"({'|'.join(FOLDERS)})/[\w./-]*", s))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_index_has_every_page():
    listed = {path for _, path, _ in targets("docs/README.md")} | {"docs/README.md"}
    assert [name for name in PAGES if name.startswith("docs/") and name not in listed] == []


def test_pages_that_the_source_names_exist():
    files = [ROOT / "docker-compose.yml", ROOT / "Makefile"]
    for folder in FOLDERS:
        for parent, folders, names in os.walk(ROOT / folder):
            folders[:] = set(folders) - {"node_modules", "static", "__pycache__"}
            files += [ROOT / parent / name for name in names if name.endswith(SOURCES)]
    named = [
        (str(file), *found)
        for file in files
        for found in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", file.read_text("utf-8"))
    ]
    assert named
    assert [(file, *target) for file, *target in named if not leads_somewhere(*target)] == []
