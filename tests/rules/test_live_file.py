"""A settings file that is read again as it changes."""

import pytest

from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.live_file import LiveFile


def test_a_read_that_fails_once_is_no_lasting_mistake(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("same")
    live = LiveFile(path, bytes.decode)
    assert live.current() == "same"
    path.unlink()
    path.mkdir()
    with pytest.raises(Refusal, match="directory"):
        live.current()
    path.rmdir()
    path.write_text("same")
    assert live.current() == "same"


def test_a_config_that_was_named_is_not_taken_as_empty_when_it_vanishes(tmp_path, monkeypatch):
    path = tmp_path / "config.yaml"
    path.write_text("rules")
    usual, named = LiveFile(path, bytes.decode), LiveFile(path, bytes.decode)
    assert usual.current() == named.current() == "rules"
    path.unlink()
    assert usual.current() == ""
    monkeypatch.setenv("SKYBUS_CONFIG", str(path))
    assert named.last_good() == "rules"
    with pytest.raises(Refusal, match="No such file"):
        named.current()
