from typing import Any

import pytest
from pydantic import BaseModel

from skybus_shared.spec import SpecError, VolumeFile, load_settings


class HostPool(BaseModel, extra="forbid"):
    hosts: list[str]
    port: int = 22


class Ssh(BaseModel, extra="forbid"):
    pools: dict[str, HostPool] = {}


class Settings(BaseModel, extra="forbid"):
    ssh: Ssh = Ssh()
    enabled: bool = False
    extra: dict[str, Any] = {}


def read(text):
    return load_settings(text.encode(), Settings, filename="config.yaml")


@pytest.mark.parametrize("text", ["", "# nothing\n", "ssh:\nenabled:\n"])
def test_nothing_written_gives_the_defaults(text):
    assert read(text) == Settings()


def test_a_bare_word_is_text_only_where_the_model_wants_text():
    settings = read("ssh: {pools: {1: {hosts: [010, no, 1.10]}}}\nextra: {a: 1, b: no, c: '1'}")
    assert settings.ssh.pools["1"].hosts == ["010", "no", "1.10"]
    assert settings.extra == {"a": 1, "b": False, "c": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "ssh:\n  pools:\n    lab:\n      hosts: []\n      prot: 2",
            "5: unknown key 'prot' in ssh.pools.lab. Did you mean 'port'?",
        ),
        ("pools: {}", "1: unknown key 'pools'. It belongs under ssh."),
        ("ssh:\n  pools:\n    lab: {}", "3: ssh.pools.lab: 'hosts' is required"),
        ("\nenabled: perhaps", "2: enabled: expected true or false"),
        ("enabled: 1\nenabled: 0", "2: duplicate key 'enabled'. It is also on line 1; keep one."),
        ("enabled: 1\n---\nenabled: 0", "3: expected one document. Remove the '---' line."),
    ],
)
def test_a_mistake_gets_its_line(text, message):
    with pytest.raises(SpecError) as caught:
        read(text)
    assert str(caught.value) == f"config.yaml:{message}"


def test_a_volumes_own_file():
    source = b"name: data\ntype: k8s-pvc\ninfra: k8s\nsize: 1Ti\nlabels: {v: 1.10}"
    volume = load_settings(source, VolumeFile, filename="volume.yaml")
    assert (volume.size, volume.labels) == (1024, {"v": "1.10"})
