"""What works, or is refused, before any server is involved."""

import socket

import click.testing
import pytest

import skybus
from skybus import _files
from skybus._cli.app import skybus as command
from skybus_shared import spec


def test_the_public_names():
    assert [getattr(skybus, name).__name__ for name in skybus.__all__] == skybus.__all__
    assert not hasattr(skybus, "Transport")


def test_the_client_keeps_in_step_with_the_parser():
    assert set(skybus.Overrides.__annotations__) == set(spec.Overrides.model_fields)
    assert _files.MAX_FILE_BYTES == spec.MAX_FILE_BYTES


def test_a_bad_task_lists_its_problems():
    with pytest.raises(skybus.InvalidTaskError) as caught:
        skybus.validate(skybus.Task.from_yaml("run: ls\nresorces: {}"))
    (problem,) = caught.value.problems
    assert (problem["line"], problem["suggestion"]) == (2, "Did you mean 'resources'?")


def test_a_task_does_not_print_its_secrets():
    task = skybus.Task.from_yaml("secrets: {A: hunter2}", secrets={"B": "hunter3"})
    assert "hunter" not in repr(task) + repr(skybus.validate(task))


def test_every_task_flag_reaches_the_task(offline):
    (offline.cwd / "task.yaml").write_text("envs: {A: }\nresources: {use_spot: true}\nrun: ls")
    flags = (
        "-n named --num-nodes 3 --infra aws/us-east-1 --gpus H100:8 --cpus 4+ --memory 16+ "
        "-t p5.48xlarge --disk-size 100 --disk-tier high --network-tier best --no-use-spot "
        "--local-disk nvme:1000+ --image-id ami-1 --ports 80 --ports 90-91 --priority 7 "
        "--git-url https://example.com/r.git --git-ref v1 --env A=010 --secret S=hunter2 "
        "--config docker.run_options=[--ipc=host]"
    )
    (task,) = offline.json("validate", "task.yaml", *flags.split())["tasks"]
    assert (task["name"], task["num_nodes"], task["envs"]) == ("named", 3, {"A": "010"})
    assert task["secrets"] == {"S": "<redacted>"}
    (resources,) = task["resources"]
    assert (resources["cloud"], resources["region"]) == ("aws", "us-east-1")
    assert (resources["accelerators"], resources["use_spot"]) == ({"H100": 8}, False)
    assert (resources["priority"], resources["disk_size"]) == (7, 100)
    for value in (
        "4+",
        "16+",
        "p5.48xlarge",
        "high",
        "best",
        "nvme",
        "ami-1",
        "90-91",
        "v1",
        "ipc",
    ):
        assert value in str(task)


def test_validate_opens_paths_only_when_asked(offline):
    task = "workdir: code"
    offline("validate", "-", stdin=task)
    assert "Cannot upload code" in offline("validate", "-", "--check-paths", stdin=task, code=1).err
    (offline.cwd / "code").mkdir()
    (offline.cwd / "code/.gitignore").write_text("*.pt")
    (offline.cwd / "code/model.pt").touch()
    listing = offline("validate", "-", "--check-paths", "-v", stdin=task).out
    assert "code: 1 file, 4 B, 1 left out\n  model.pt  (.gitignore:1:*.pt)" in listing


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("lanch", "Did you mean 'launch'?"),
        ("launch a.yaml --env A=1 B=2", "takes one variable"),
        ("exec dev", "a task file or a command"),
        ("exec dev ls -la", "put `--` before"),
        ("exec dev python -c f()", "put `--` before"),
        ("autostop a -i nan", "number of minutes"),
        ("down", "Name a cluster"),
        ("down a --all", "not both"),
        ("start a --down", "need -i"),
        ("autostop a --cancel -i 3", "does not go with"),
        ("status --ip", "exactly one"),
        ("logs a 1 2", "--sync-down"),
        ("logs a -w 1", "needs --provision"),
        ("cancel a 1 --all", "not both"),
        ("logs a 1 --hook", "takes no job id"),
        ("jobs launch", "Give a task file"),
        ("jobs launch x --job-group 1 --no-job-group", "not both"),
        ("jobs queue -s running,done", "'DONE' is not one of SCHEDULED"),
        ("jobs queue --since yesterday", "neither an age"),
        ("jobs queue --after 01/02/2030", "nor a time"),
        ("jobs queue 1 --infra aws", "only by --status"),
        ("jobs cancel", "Give job ids"),
        ("jobs cancel 1 --all", "Give job ids"),
        ("jobs cancel 1 2 --task 0", "needs one job"),
        ("jobs pool apply -p a", "--workers N"),
        ("jobs pool apply -p a --workers 2 --gpus L4", "only --workers"),
        ("jobs pool down", "Name pools"),
        ("serve up -n a", "Give a task file"),
        ("serve update a", "Give a task file"),
        ("serve up x --wait --async", "not both"),
        ("serve rollback a --wait --async", "not both"),
        ("serve scale a", "one number"),
        ("serve scale a 0 --replicas 0", "one number"),
        ("serve scale a 2 --min 0", "one number"),
        ("serve scale a --min 3 --max 2", "less than --min"),
        ("serve status a b --endpoint", "exactly one"),
        ("serve logs a 1 --controller", "only one of"),
        ("serve down", "Name services"),
        ("serve down a* --replica-id 1", "exactly one"),
        ("api logs", "--server-logs"),
        ("run nothing", "gateway"),
    ],
)
def test_bad_usage(line, complaint):
    nowhere = {"SKYBUS_ENDPOINT": "nowhere"}
    result = click.testing.CliRunner().invoke(command, line.split(), env=nowhere)
    assert result.exit_code == 2
    assert complaint in result.stderr


@pytest.mark.parametrize("flag", ["-t", "--service-account-token"])
def test_skypilots_names_for_a_token(flag):
    line = ["api", "login", "--relogin", "-e", "http://127.0.0.1:1", flag, " "]
    assert "The token is empty" in click.testing.CliRunner().invoke(command, line).stderr


def test_a_missing_task_file_is_not_run_as_a_command(offline):
    assert "task file tsak.yaml: No such file" in offline("launch", "tsak.yaml", code=1).err


def test_completion_starts_no_server(offline):
    assert "_SKYBUS_COMPLETE" in offline("completion", "zsh").out
    asked = {"_SKYBUS_COMPLETE": "bash_complete", "COMP_WORDS": "skybus down ", "COMP_CWORD": "2"}
    assert offline(env=asked).out.strip() == ""


def test_version(offline):
    assert offline("--version").out.startswith("skybus 0.")


@pytest.mark.parametrize(
    ("endpoint", "token", "error"),
    [
        ("127.0.0.1:80", "t", skybus.InvalidRequestError),
        ("http://127.0.0.1:port", "t", skybus.InvalidRequestError),
        ("http://user:hunter2@127.0.0.1", "t", skybus.InvalidRequestError),
        ("http://127.0.0.1", " ", skybus.AccessError),
        ("http://127.0.0.1", "hunter2\nmore", skybus.AccessError),
    ],
)
def test_a_bad_endpoint_or_token(endpoint, token, error):
    with pytest.raises(error) as caught:
        skybus.Client(endpoint, token)
    assert "hunter2" not in str(caught.value)


def test_gives_up_on_a_server_that_stays_away():
    seen = []
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        client = skybus.Client(endpoint, "t", retry_for=0.5, on_progress=seen.append)
        with pytest.raises(skybus.UnavailableError, match=f"{endpoint}: Connection refused"):
            client.status()
    assert "Trying again" in seen[0].text


def test_a_token_with_no_server_does_not_fall_back_to_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path))
    monkeypatch.delenv("SKYBUS_ENDPOINT", raising=False)
    with pytest.raises(skybus.InvalidRequestError, match="A token is given, but no server"):
        skybus.Client(token="a team's")
    monkeypatch.setenv("SKYBUS_TOKEN", "a team's")
    with pytest.raises(skybus.InvalidRequestError, match="SKYBUS_TOKEN is set, but no server"):
        skybus.Client()
    assert skybus.Client("standalone").workspace == "default"


def test_a_misspelt_filter_is_refused_and_lists_nothing():
    client = skybus.Client("http://127.0.0.1:1", "t", retry_for=0)
    jobs, others = client.jobs, (client, client.pools, client.serve)
    for listing in jobs.queue, jobs.summary, client.volumes.list, *(each.status for each in others):
        with pytest.raises(TypeError, match=r"'status' is not a filter; .* statuses"):
            listing(status="FAILED")
