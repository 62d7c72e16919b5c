import os

import pytest

from skybus import _standalone
from skybus_shared.home import Home


@pytest.fixture
def home(server_folder, monkeypatch):
    """A home whose server is stopped afterwards, untouched by the developer's own settings."""
    for name in os.environ:
        if name.startswith(("SKYBUS_", "OTEL_")):
            monkeypatch.delenv(name)
    home = Home(server_folder("standalone") / "home")
    yield home
    _standalone.stop(home)
