"""The client's files of settings, and its choice of workspace."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click.testing
import pytest

import skybus
from skybus._cli.app import skybus as command
from skybus._layers import layers_of
from skybus._workspace import chosen_workspace, save_active_workspace


@pytest.fixture(autouse=True)
def user_file(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SKYBUS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home").mkdir()
    return tmp_path / "home/config.yaml"


def test_the_workspace_is_the_flags_the_variables_the_projects_or_the_users(user_file, monkeypatch):
    assert chosen_workspace() == ("default", None)
    user_file.write_text("# active_workspace: old\nactive_workspace: 'users'\nsim: {}")
    assert chosen_workspace() == ("users", str(user_file))
    Path(".sky.yaml").write_text("active_workspace: skypilots", "utf-16")
    assert chosen_workspace() == ("skypilots", ".sky.yaml")
    Path(".skybus.yaml").write_text("active_workspace: projects\r\n")
    assert skybus.Client("http://127.0.0.1:1", "token").workspace == "projects"
    Path(".skybus.yaml").write_text("active_workspace: Projects.")
    with pytest.raises(skybus.LocalFileError, match=r"\.skybus\.yaml: active_workspace is 'Pro"):
        chosen_workspace()
    monkeypatch.setenv("SKYBUS_PROJECT_CONFIG", "absent.yaml")
    with pytest.raises(skybus.LocalFileError, match=r"absent\.yaml.*\nSee SKYBUS_PROJECT_CONFIG"):
        chosen_workspace()
    monkeypatch.setenv("SKYBUS_WORKSPACE", "variables")
    assert (chosen_workspace().name, chosen_workspace("flags").name) == ("variables", "flags")


def test_a_saved_workspace_costs_a_command_no_parser(user_file):
    save_active_workspace("research")
    script = (
        "import sys, skybus, skybus._layers as layers, skybus._cli.submit\n"
        "layers.layers_of(skybus.Task.from_command('x'), is_remote=True)\n"
        "client = skybus.Client('http://127.0.0.1:1', 'token')\n"
        "print(client.workspace, {'yaml', 'pydantic'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "research set()\n"


def test_the_homes_file_is_a_layer_only_for_a_remote_server_which_gets_no_more_of_it(user_file):
    user_file.write_text("active_workspace: a\ngcp: {vpc_name: v}\nalerts: {token: hunter2}")
    task = skybus.Task.from_command("x")
    assert layers_of(task, is_remote=False) == ([], [])
    [layer], [warning] = layers_of(task, is_remote=True)
    assert layer["settings"] == {"gcp": {"vpc_name": "v"}}
    assert warning.startswith(f"{user_file}:3: ignoring alerts.")


def test_validate_merges_the_layers_with_no_server(monkeypatch):
    def validate(*flags):
        return click.testing.CliRunner().invoke(
            command, ["validate", "task.yaml", "-ojson", *flags]
        )

    monkeypatch.setenv("SKYBUS_GLOBAL_CONFIG", "mine.yaml")
    Path("task.yaml").write_text("config: {slurm: {quota: {task: 1}}}")
    for name in "mine.yaml", ".skybus.yaml", "lr=0.1.yaml":
        Path(name).write_text(f"slurm: {{quota: {{'{name}': 1}}}}")
    result = validate("--config", "lr=0.1.yaml", "--config", "slurm.quota.flag=a/b.yaml")
    [task] = json.loads(result.stdout)["tasks"]
    assert [*task["config"]["slurm"]["quota"]] == [
        "mine.yaml",
        ".skybus.yaml",
        "task",
        "lr=0.1.yaml",
        "flag",
    ]
    assert "Cannot read absent.yaml" in validate("--config", "absent.yaml").stderr
    Path(".skybus.yaml").write_text("\nadmin_policy: none")
    assert ".skybus.yaml:2: unknown key 'admin_policy'" in validate().stderr


SAVES = {
    "no key yet": ("# Mine.\nsim: {}  # On.", "# Mine.\nsim: {}  # On.\nactive_workspace: new\n"),
    "a key with a comment": (
        "active_workspace: 'a'  # Why.\nb: 1\n",
        "active_workspace: new  # Why.\nb: 1\n",
    ),
    "a blank key": ("active_workspace:\nb: 1\n", "active_workspace: new\nb: 1\n"),
    "only comments": ("# active_workspace: a\n", "# active_workspace: a\nactive_workspace: new\n"),
    "from Windows": ("\ufeffa: é\r\n", "\ufeffa: é\r\nactive_workspace: new\r\n"),
    "indented": ("  a: 1\n", "  a: 1\n  active_workspace: new\n"),
    "JSON": ('{"a": 1}', '{active_workspace: new, "a": 1}'),
    "an end mark": ("---\na: 1\n...\n", "---\nactive_workspace: new\na: 1\n...\n"),
    "a script with no last newline": ("a: |\n  x", "active_workspace: new\na: |\n  x"),
}


@pytest.mark.parametrize(("before", "after"), SAVES.values(), ids=list(SAVES))
def test_saving_a_workspace_leaves_the_rest_alone(user_file, before, after):
    user_file.write_bytes(before.encode())
    assert save_active_workspace("new") == user_file
    assert user_file.read_bytes() == after.encode()
    assert chosen_workspace().name == "new"


def test_saving_keeps_a_link_a_mode_and_an_encoding_and_spares_a_broken_file(user_file):
    real = Path("dotfiles.yaml").absolute()
    real.write_text("a: é\n", "utf-16")
    real.chmod(0o640)
    user_file.symlink_to(real)
    save_active_workspace("null")
    assert real.read_text("utf-16") == 'a: é\nactive_workspace: "null"\n'
    assert (user_file.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    real.write_text("a: [")
    with pytest.raises(skybus.LocalFileError, match="Nothing was saved"):
        save_active_workspace("new")
    assert real.read_text() == "a: ["
