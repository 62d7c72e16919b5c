"""examples/subscriber, beside a standalone server that is stopped, started and wiped."""

import ast
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from skybus import Client, Task, _standalone
from tests.client.shell import Shell, read_until

EXAMPLE = Path(__file__).parents[2] / "examples/subscriber/subscriber.py"


def test_the_example_imports_nothing_of_ours():
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"nats"}


@contextmanager
def subscriber(url):
    with subprocess.Popen(
        [sys.executable, EXAMPLE], env={"NATS_URL": url}, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_example_goes_on_where_it_left_off_with_the_same_credentials(home, monkeypatch):
    monkeypatch.setenv("SKYBUS_HOME", str(home.root))

    def run(name):
        with Client() as client:
            client.launch(Task.from_yaml(f"name: {name}\nrun: 'true'"), "dev")
            b"".join(client.logs("dev"))
            client.down("dev")

    url = Shell(home.root, home.root.parent)("events", "credentials").out.strip()
    run("first")
    with subscriber(url) as printer:
        assert read_until(printer.stdout, b"'first'\n").split()[1] == b"skybus.job.succeeded"
        _standalone.stop(home)
        shutil.rmtree(home.nats / "jetstream")
        run("second")
        assert b"first" not in read_until(printer.stdout, b"'second'\n")
        run("third")
        read_until(printer.stdout, b"'third'\n")
    run("fourth")
    _standalone.stop(home)
    with Client() as client, subscriber(client.events.credentials().url) as printer:
        assert client.events.credentials().url == url
        assert b"second" not in read_until(printer.stdout, b"'fourth'\n")
