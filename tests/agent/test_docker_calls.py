"""A script's own calls of `docker`, given to a stand-in that only prints them."""

import re

import pytest

DOCKER = """#!/bin/sh
[ "$1" != ps ] || { echo "no daemon at $DOCKER_HOST" >&2; exit 1; }
printf '[%s]' "$@"; echo; echo $$ >~/pid
"""


@pytest.fixture(autouse=True)
def _docker(node, tmp_path):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    node.environment["PATH"] = f"{tmp_path}:{node.environment['PATH']}"


async def test_only_new_containers_are_labelled_and_docker_is_still_the_scripts_own_child(node):
    printed = await node.output_of("""
docker container run image 'a  b' ''
"$(command -v docker)" container ls
docker create image & wait; [ $! = $(cat ~/pid) ]
""")
    assert re.sub(r"--label=skybus-attempt=\w+", "LABEL", printed).splitlines() == [
        "[run][LABEL][image][a  b][]",
        "[container][ls]",
        "[create][LABEL][image]",
    ]


async def test_a_cancel_says_so_when_it_cannot_stop_the_containers(node):
    job = await node.start("DOCKER_HOST=unix:///theirs docker run image; sleep 1000")
    await node.printed(job, "[image]")
    result = await node.cancel(job)
    assert result.outcome == "cancelled"
    assert "may still run: no daemon at unix:///theirs" in result.text
