import os

import pytest

from skybus import _standalone
from skybus_shared.home import Home


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home whose server is stopped afterwards, untouched by the developer's own settings."""
    for name in os.environ:
        if name.startswith(("SKYBUS_", "OTEL_")):
            monkeypatch.delenv(name)
    home = Home(tmp_path / "home")
    yield home
    _standalone.stop(home)
