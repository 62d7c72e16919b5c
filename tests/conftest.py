import shutil

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("git") and not shutil.which("git"):
        pytest.skip("git is not installed")
