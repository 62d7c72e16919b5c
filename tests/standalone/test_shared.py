"""A standalone server that a team shares."""

from tests.client.shell import Shell


def test_a_home_remembers_that_it_is_shared_and_admits_others_only_while_it_is(home, tmp_path):
    owner = Shell(home.root, tmp_path)
    owner("api", "start", "--shared", "--port", "0")
    owner("users", "add", "ann", "--role", "user")
    token = owner("tokens", "create", "--user", "ann").out.strip()

    def ann(*words, **options):
        server = {"SKYBUS_ENDPOINT": owner.json("api", "info")["endpoint"], "SKYBUS_TOKEN": token}
        return Shell(tmp_path / "anns", tmp_path)(*words, env=server, **options)

    assert "api stop" in owner("api", "start", "--no-shared", code=1).err
    owner("api", "stop")
    assert "shared server" in ann("launch", "--infra", "local", "true", code=1).err
    owner("api", "stop")
    owner("api", "start", "--no-shared")
    assert "admits only its owner" in ann("launch", "--infra", "local", "true", code=1).err
    assert "--shared" in owner("users", "add", "bob", code=1).err
