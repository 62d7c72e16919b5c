"""Every example is held against the product, also those that cannot run here."""

import ast
import inspect
import json
import re
import subprocess
from contextlib import suppress
from functools import cache, reduce
from importlib.metadata import entry_points

import click
import jsonschema
import pytest
import yaml

import skybus
from skybus._cli.app import skybus as cli
from skybus_provisioner.buckets.settings import StorageSettings
from skybus_provisioner.providers.workspaces import config_model
from skybus_shared import spec
from skybus_shared.spec.layer_files import load_layer
from skybus_shared.spec.storage import VolumeFile
from tests.manual import scripts
from tests.manual.pages import PAGES, ROOT, blocks, page, parse

CHART = ROOT / "deploy/helm/skybus"
REQUIRED_VALUES = """
image: {repository: skybus}
postgres: {host: db}
nats: {servers: ["nats://nats:4222"]}
objectStore: {url: "s3://bucket"}
"""


def each(*languages):
    return pytest.mark.parametrize("block", blocks(*languages), ids=lambda block: block.where)


def check_command(words, *, whole=True):
    """Prose may leave out arguments, and name them in capitals, but not invent a flag."""
    if words[0] == "make":
        rules = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
        assert {word for word in words[1:] if re.fullmatch(r"[a-z][\w-]*", word)} <= set(rules)
    if words[0] != "skybus":
        return
    command, rest, context = cli, words[1:], click.Context(cli, **cli.context_settings)
    while isinstance(command, click.Group) and rest and re.match("[a-z]", rest[0]):
        name, command, rest = command.resolve_command(context, rest)
        context = click.Context(command, parent=context, info_name=name, **command.context_settings)
    forgiven = () if whole else (click.BadParameter, click.BadOptionUsage, click.BadArgumentUsage)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(click.File, "convert", lambda self, path, *_: path)  # The reader's own.
        with suppress(click.exceptions.Exit, *forgiven):
            if rest or whole:
                command.parse_args(context, rest)


@cache
def whole_config():
    points = entry_points(group="skybus.providers")
    sections = {point.name: point.load().settings_model for point in points}
    return config_model(sections | {"storage": StorageSettings})


def as_task(text):
    """A blank variable is one that the reader gives with a flag."""
    blank = [
        name
        for document in yaml.safe_load_all(text)
        for name, value in ((document or {}).get("envs") or {}).items()
        if value is None and name not in document.get("matrix", ())
    ]
    spec.load(text, spec.Overrides(env=dict.fromkeys(blank, "1")))


def as_chart_values(text):
    layers = (CHART / "values.yaml").read_text(), REQUIRED_VALUES, text
    values = reduce(merged, map(yaml.safe_load, layers))
    jsonschema.validate(values, json.loads((CHART / "values.schema.json").read_text()))
    spec.load_settings(json.dumps(values["config"]).encode(), whole_config(), filename="config")


def merged(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merged(base.get(key), value) for key, value in over.items()}


KINDS = {
    "a task": as_task,
    "config.yaml": lambda text: spec.load_settings(text.encode(), whole_config(), filename="it"),
    "a project's settings": lambda text: load_layer(text.encode(), filename="it", has_more=False),
    "a volume": lambda text: spec.load_settings(text.encode(), VolumeFile, filename="it"),
    "the chart's values": as_chart_values,
}


def check_yaml(text):
    """Each kind refuses unknown keys, so a mistake in one does not pass as another."""
    if next(yaml.safe_load_all(text)).keys() & {"apiVersion", "includedPermissions"}:
        return None  # Roles. The tests of Kubernetes and GCP run under them.
    refusals = []
    for kind, load in KINDS.items():
        try:
            return load(text)
        except (spec.SpecError, jsonschema.ValidationError) as error:
            refusals.append(f"As {kind}: {getattr(error, 'message', error)}")
    raise AssertionError("\n".join(refusals))


def check_python(text):
    """Its calls to the SDK name what exists, with arguments that fit."""
    with skybus.Client("http://127.0.0.1:1", "unused", workspace="default") as client:
        for call in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)):
            if re.fullmatch(r"(skybus|client)(\.\w+)+", name := ast.unparse(call.func)):
                function = eval(name, {"skybus": skybus, "client": client})
                inspect.signature(function).bind(*call.args, **{k.arg: k for k in call.keywords})


@each("sh", "console")
def test_commands_parse(block):
    script = scripts.script_of(block)
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for words in scripts.commands(script):
        check_command(words)
    for command, _, _, body in scripts.HERE_DOCUMENT.findall(script):
        if ".yaml" in command:
            check_yaml(body)
    others = scripts.programs(block) - scripts.HARMLESS - scripts.ELSEWHERE
    unknown = [program for program in others if not (ROOT / program).is_file()]
    assert block.not_run or not unknown, "Say in scripts.py whether a test may call these"
    if scripts.runs(block):
        assert set(re.findall(r"https?://([\w.-]+)", script)) <= {"127.0.0.1"}


@pytest.mark.parametrize("name", PAGES)
def test_commands_in_prose_exist(name):
    for span in page(name).spans:
        if re.match("(skybus|make) ", span):
            check_command(next(scripts.commands(span)), whole=False)


@each("yaml")
def test_yaml_loads(block):
    check_yaml(block.text)


@each("json")
def test_json_loads(block):
    assert json.loads(block.text)


@each("python")
def test_python_fits_the_sdk(block):
    check_python(block.text)


@pytest.mark.parametrize(
    ("check", "stale", "complaint"),
    [
        (check_command, ["skybus", "jobs", "lunch"], "No such command"),
        (check_command, ["skybus", "jobs", "queue", "--every"], "No such option"),
        (check_command, ["skybus", "status", "-o", "xml"], "xml"),
        (check_command, ["make", "tests"], "tests"),
        (check_yaml, "resources: {gpu: H100}", "unknown key"),
        (check_yaml, "ssh: {pools: {lab: {host: [a]}}}", "unknown key"),
        (check_python, "client.jobs.start(task)", "start"),
        (check_python, "client.down('dev', gently=True)", "gently"),
    ],
)
def test_a_stale_example_is_noticed(check, stale, complaint):
    with pytest.raises(Exception, match=complaint):
        check(stale)


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("```sh\nA=1 skybus status | jq . > out  # make it so\n```", True),
        ("```sh\ncat > a <<'END'\ndocker\nEND\n```", True),
        ("```console\n$ skybus check\naws disabled\n```", True),
        ('```sh\necho "$(kubectl get pods)"\n```', False),
        ("```sh\n(umask 077; docker ps)\n```", False),
        ("<!-- not run: it needs an account -->\n```sh\nskybus check\n```", False),
    ],
)
def test_which_examples_run(text, runs):
    assert scripts.runs(*parse(text).blocks) is runs


@pytest.mark.parametrize(
    ("shown", "missing"),
    [
        (["Job 1:  done", "...", "by ..."], None),
        (["Job 1: failed"], "Job 1: failed"),
        (["by ann", "Job 1: done"], "Job 1: done"),
    ],
)
def test_shown_output_is_compared_in_order(shown, missing):
    assert scripts.first_missing(shown, "Job 12: done after 1m 5s\nmore\nby ann\n") == missing


@pytest.mark.parametrize("folder", sorted(p.name for p in ROOT.glob("examples/*") if p.is_dir()))
def test_each_example_is_listed_and_run(folder):
    assert folder in page("examples/README.md").links
    typed = (block.text for block in blocks("sh", "console") if scripts.runs(block))
    tests = (path.read_text() for path in ROOT.glob(f"tests/*/test_{folder}*.py"))
    assert any(f"examples/{folder}/" in text for texts in (typed, tests) for text in texts)
