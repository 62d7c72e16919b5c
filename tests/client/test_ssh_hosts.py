import pytest

from skybus._ssh_hosts import configured_patterns, is_taken

CASES = {
    "no entry": ("Host other\n  HostName dev\n# Host dev\n", False),
    "defaults for all": ("Host * !bastion\n  User me\n", False),
    "settings for the cluster": ("Host dev.skybus *.skybus\n  LocalForward 1 localhost:1\n", False),
    "in a comment": ("Host other # dev\n", False),
    "one of several": ("Host a dev b\n", True),
    "a pattern": ("Host d?v*\n", True),
    "as Windows saves it": ('\ufeff\thost="DEV"\r\n', True),
    "a Match": ("Match user me originalhost a,dev\n", True),
    "an unclosed quote": ('Host dev "\n', True),
    "included": ('Include missing "more files/*"\n', True),
    "included from home": ("Include ~/.ssh/more*/hosts\n", True),
    "includes itself": ("Include config\n", False),
    "includes a file of ours": ("Include ours\n", False),
}


@pytest.mark.parametrize(("config", "taken"), CASES.values(), ids=list(CASES))
def test_whether_the_user_has_an_entry(tmp_path, monkeypatch, config, taken):
    folder = tmp_path / ".ssh"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("skybus._ssh_hosts.config_that_openssh_reads", lambda: folder / "config")
    (folder / "more files").mkdir(parents=True)
    (folder / "more files/hosts").write_text("Host dev\n")
    (folder / "ours").write_text("# Skybus rewrites this file.\nHost dev\n")
    (folder / "config").write_text(config)
    assert is_taken("dev", configured_patterns()) is taken


@pytest.mark.parametrize("name", ["localhost", "example.com"])
def test_names_that_resolve_without_an_entry_are_taken(name):
    assert is_taken(name, [])
