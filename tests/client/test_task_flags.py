import click
import pytest

from skybus import InvalidTaskError, LocalFileError, Task
from skybus._cli.task_flags import names_a_file, overrides_from, read_dotenv

NO_VARIABLES = dict.fromkeys(["env", "env_file", "secret", "secret_file"], ())


@pytest.mark.parametrize(
    ("word", "is_file"),
    [
        ("task.yaml", True),
        ("absent.YML", True),
        ("My Tasks/absent.yaml", True),
        ("task.sky", True),
        ("-", True),
        ("nvidia-smi", False),
        ("./run.sh", False),
        ("cat task.yaml", False),
        ("unknown-tool --config task.yaml", False),
        ("unknown-tool train.py task.yaml", False),
    ],
)
def test_file_or_command(tmp_path, monkeypatch, word, is_file):
    monkeypatch.chdir(tmp_path)
    for name in ("task.yaml", "task.sky", "run.sh", "nvidia-smi"):
        (tmp_path / name).touch()
    assert names_a_file(word) is is_file


DOTENV = (
    "# note\r\nexport A=1 # why\r\n\r\nB='${A} $A'\r\nC=\"x\r\ny\"\r\nD=p#$w=\r\nE=\r\nF=é\r\nG\r\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dotenv_files_as_people_save_them(tmp_path, encoding):
    (tmp_path / "env").write_bytes(DOTENV.encode(encoding))
    assert dict(read_dotenv(str(tmp_path / "env"))) == {
        "A": "1",
        "B": "${A} $A",
        "C": "x\ny",
        "D": "p#$w=",
        "E": "",
        "F": "é",
        "G": None,
    }


def test_a_bad_dotenv_line_is_named_but_not_shown(tmp_path):
    (tmp_path / "env").write_text('A=1\n\n\nKEY="hunter2\n')
    with pytest.raises(LocalFileError, match="env:4: expected") as caught:
        list(read_dotenv(str(tmp_path / "env")))
    assert "hunter2" not in str(caught.value)


def test_flags_beat_files_and_a_bare_name_takes_the_callers(tmp_path, monkeypatch):
    (tmp_path / "env").write_text("A=file\nB=file\nC=file\n")
    monkeypatch.setenv("C", "shell")
    given = {"env": ("A=x=y", "C"), "env_file": (str(tmp_path / "env"),)}
    assert overrides_from(**NO_VARIABLES | given, use_spot=False, priority=0, gpus=None) == {
        "env": {"A": "x=y", "B": "file", "C": "shell"},
        "use_spot": False,
        "priority": 0,
    }


@pytest.mark.parametrize(("name", "shown"), [("SKYBUS_UNSET", True), ("hf_abc123", False)])
def test_an_unset_secret_is_named_unless_it_looks_like_a_value(name, shown):
    with pytest.raises(click.BadParameter) as caught:
        overrides_from(**NO_VARIABLES | {"secret": (name,)})
    assert (name in caught.value.message) is shown


def test_an_endless_task_file_is_refused():
    with pytest.raises(InvalidTaskError, match="1 MiB"):
        Task.from_file("/dev/zero")
