import pytest

from skybus_standalone import builds
from skybus_standalone.program import CannotStart
from tests.standalone.probes import script


@pytest.fixture(autouse=True)
def no_system_postgres(monkeypatch):
    monkeypatch.setattr(builds, "POSTGRES_FOLDERS", ())


def install_postgres(folder, version):
    script(folder / "initdb", "")
    script(folder / "postgres", f"echo 'postgres (PostgreSQL) {version}'")


def find_postgres(environ, data_version=None):
    return builds.find_postgres(environ, data_version, reach=lambda folder: folder)


POSTGRES_CASES = {
    "a new enough install": ("15.18 (Debian 15.18-0+deb12u1)", None, True, 15),
    "a beta": ("19beta1", None, True, 19),
    "an old install": ("14.9", None, False, 18),
    "an install that says nothing": ("", None, False, 18),
    "data from the install": ("17.2", 17, True, 17),
    "data from the wheel": ("17.2", 18, False, 18),
    "data from the wheel's older build": ("17.2", 16, False, 16),
}


@pytest.mark.parametrize(
    ("installed", "data", "uses_installed", "major"), POSTGRES_CASES.values(), ids=POSTGRES_CASES
)
def test_which_postgres(tmp_path, installed, data, uses_installed, major):
    install_postgres(tmp_path, installed)
    folder, found = find_postgres({"PATH": str(tmp_path)}, data)
    assert found == major
    assert folder.is_relative_to(tmp_path.resolve() if uses_installed else builds.postgres_wheel())


def test_data_that_no_build_can_read_is_refused_with_what_was_found(tmp_path):
    install_postgres(tmp_path, "17.2")
    with pytest.raises(CannotStart, match=r"(?s)no Postgres 15, which wrote.*is version 17"):
        find_postgres({"PATH": str(tmp_path)}, 15)


def test_a_configured_postgres_is_the_only_one_tried(tmp_path):
    install_postgres(tmp_path / "old", "13.1")
    install_postgres(tmp_path / "new", "17.2")
    for setting in ("new", "new/postgres"):
        assert find_postgres({"SKYBUS_POSTGRES_BIN": str(tmp_path / setting)})[1] == 17
    for setting, cause in (("old", "is version 13"), ("missing", "does not run")):
        with pytest.raises(CannotStart, match=cause):
            find_postgres({"SKYBUS_POSTGRES_BIN": str(tmp_path / setting)})


@pytest.mark.parametrize(
    ("version", "used"),
    [("2.9.10", False), ("2.10.22", False), ("2.10.23", True), ("2.11.0", True)],
)
def test_an_installed_nats_is_used_if_new_enough(tmp_path, version, used):
    installed = script(tmp_path / "nats-server", f"echo 'nats-server: v{version}'")
    assert (builds.find_nats({"PATH": str(tmp_path)}) == installed.resolve()) is used
