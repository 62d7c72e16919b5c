"""A settings file that is read again as it changes."""

import pytest

from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import LiveFile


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
