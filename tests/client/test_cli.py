"""The command against a real standalone server."""

import os
import re
import shlex
import signal
from pathlib import Path

from skybus import Task
from skybus._cli.text import width
from tests.client.shell import read_until


def submit(client, command, cluster="one", **overrides):
    return client.exec(Task.from_command(command, **overrides), cluster).job.id


def test_a_clusters_life(skybus):
    (skybus.cwd / "data.txt").write_text("mounted\n")
    (skybus.cwd / "task.yaml").write_text(
        "file_mounts: {~/data.txt: data.txt}\nenvs: {WHO: }\nrun: cat ~/data.txt; echo $WHO"
    )
    launched = skybus(
        "launch", "-c", "life", "task.yaml", "--env", "WHO", "-i", 9, env={"WHO": "me"}
    )
    assert launched.out == "mounted\nme\n"
    assert "Job 1 on life: SUCCEEDED" in launched.err
    assert re.search(r"life +UP +local .* 9m ", skybus("status", "li*", "-r").out)
    assert skybus("status", "--ip", "life").out.startswith("127.")
    assert skybus("logs", "life", "--provision", "-w", 0).out
    skybus("autostop", "life", "--down")
    assert skybus.json("status", "life")[0]["autostop"] == {
        "idle_minutes": 5,
        "down": True,
        "wait_for": "jobs_and_ssh",
    }
    skybus("autostop", "life", "--cancel")
    skybus("stop", "life")
    (stopped,) = skybus.json("status", "life")
    assert (stopped["status"], stopped["autostop"]) == ("STOPPED", None)
    assert skybus("start", "life").out == "Cluster life is up.\n"
    downed = skybus("down", "absent", "life", code=1)
    assert "absent" in downed.err
    assert downed.out == "Cluster life is terminated.\n"
    assert skybus.json("status", "life") == []
    assert skybus("logs", "life", "--tail", 1).out == "me\n"


def test_output_is_the_jobs_bytes_and_the_exit_code_is_skypilots(skybus):
    failed = skybus("exec", "one", "--", "printf", r"'a\377\rb';", "exit", "7", code=100)
    assert failed.stdout == b"a\xff\rb"
    assert re.search(r"FAILED.*7", failed.err)
    assert "FAILED" in skybus("logs", "one", "--status", code=100).out
    skybus("logs", "one", 9999, code=102)
    skybus("cancel", "one", 9999, code=102)


def test_ranks_are_marked_and_the_failed_one_is_named(skybus, client):
    script = "echo I am $SKYPILOT_NODE_RANK; touch $MARK$SKYPILOT_NODE_RANK; "
    script += "until [ -e ${MARK}0 ]; do sleep 0.02; done; exit $SKYPILOT_NODE_RANK"
    mark = f"MARK={skybus.cwd}/mark"
    failed = skybus("exec", "-c", "two", "--num-nodes", 2, "--env", mark, script, code=100)
    assert sorted(failed.out.splitlines()) == ["(rank 0) I am 0", "(rank 1) I am 1"]
    advice = shlex.split(re.search(r"skybus (logs .*--rank 1)", failed.err)[1])
    assert skybus(*advice, code=100).out == "I am 1\n"
    folder = Path(skybus("logs", "two", "--download", "--dir", "saved").out.strip())
    saved = {file.name: file.read_text() for file in (skybus.cwd / folder).iterdir()}
    assert saved == {"rank-0.log": "I am 0\n", "rank-1.log": "I am 1\n"}


def test_ctrl_c_detaches_from_a_job_and_says_how_to_come_back(skybus):
    script = f"echo begun; until [ -e {skybus.cwd}/go ]; do sleep 0.02; done; echo ended"
    with skybus.start("exec", "one", script) as process:
        read_until(process.stdout, b"begun")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        advice = re.search(r"skybus (logs one \d+)", process.stderr.read().decode())[1].split()
    assert skybus(*advice, "--no-follow").out == "begun\n"
    skybus(*advice, "--status", code=101)
    (skybus.cwd / "go").touch()
    assert skybus(*advice).out == "begun\nended\n"


def test_ctrl_c_detaches_from_a_request(skybus, client):
    script = f"trap '' TERM; echo begun; until [ -e {skybus.cwd}/go ]; do sleep 0.02; done"
    job = submit(client, script)
    assert next(iter(client.logs("one", job))) == b"begun\n"
    with skybus.start("cancel", "one", job) as process:
        read_until(process.stderr, b"\n")  # What it waits for, as a plain line.
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        advice = re.search(r"skybus (api logs \w+)", process.stderr.read().decode())[1].split()
    assert [each["id"] for each in skybus.json("api", "status")] == advice[-1:]
    (skybus.cwd / "go").touch()
    assert "SUCCEEDED" in skybus(*advice).out
    assert "CANCELLED" in skybus("logs", "one", job, code=103).err


def test_async_prints_only_an_id_that_leads_to_the_output(skybus):
    request = skybus("exec", "one", "--async", "echo later").out.strip()
    assert skybus("api", "logs", request[:10]).out == "later\n"
    assert re.search(f"{request[:8]} +exec +one +SUCCEEDED", skybus("api", "status", "-a").out)


def test_a_closed_pipe_ends_the_command_quietly(skybus, client):
    job = submit(client, "seq 500000")
    with skybus.start("logs", "one", job) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 141
        assert b"pipe" not in process.stderr.read().lower()


def test_without_a_terminal_only_named_targets_need_no_yes(skybus, client):
    job = submit(client, "sleep 600")
    for words in (["down", "-a"], ["stop", "o*"], ["cancel", "one", "-a"]):
        assert "-y" in skybus(*words, code=1).err
    assert [each["id"] for each in skybus.json("queue", "-s")] == [job]
    assert skybus("cancel", "one", "-y").out == f"Cancelled job {job} on one.\n"


def test_on_a_terminal_it_asks(skybus, client):
    job = submit(client, "sleep 600")
    code, screen = skybus.on_terminal("down", "one", typed="\n")
    assert (code, client.cluster("one").status) == (1, "UP")
    assert "Terminate one" in screen
    code, _ = skybus.on_terminal("cancel", "one", job, typed="y\n")
    assert (code, client.job("one", job).status) == (0, "CANCELLED")


def test_tables_fit_the_terminal_and_colour_can_be_turned_off(skybus):
    assert "\x1b[32mUP" in skybus.on_terminal("status")[1]
    _, screen = skybus.on_terminal("status", "-v", columns=50, env={"NO_COLOR": "1"})
    assert "\x1b" not in screen
    assert "two" in screen
    assert max(map(width, screen.splitlines())) <= 50


def test_completes_cluster_names(skybus):
    asked = {"_SKYBUS_COMPLETE": "bash_complete", "COMP_WORDS": "skybus exec t", "COMP_CWORD": "2"}
    assert skybus(env=asked).out == "plain,two\n"


def test_everyday_commands_import_nothing_heavy(skybus):
    heavy = {
        "pydantic",
        "yaml",
        "pathspec",
        "dotenv",
        "websockets",
        "asyncio",
        "importlib.metadata",
    }
    for words in (["status"], ["exec", "one", "echo hi"]):
        report = skybus(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).err
        imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        assert "click" in imported
        assert not imported & heavy


def test_the_standalone_server_can_be_used_as_a_remote_one(skybus, tmp_path):
    info = skybus.json("api", "info")
    os.kill(info["pids"]["postgres"], 0)
    remote = {
        "SKYBUS_ENDPOINT": info["endpoint"] + "/",
        "SKYBUS_TOKEN": skybus("api", "token").out,
        "SKYBUS_HOME": str(tmp_path / "unused"),
    }
    assert re.search("local +enabled", skybus("check", "local", env=remote).out)
    assert "pids" not in skybus("api", "info", "-o", "json", env=remote).out
    assert "SKYBUS_ENDPOINT" in skybus("api", "stop", env=remote, code=1).err
    assert not (tmp_path / "unused").exists()


def test_files_that_hold_secrets_are_not_uploaded_with_the_workdir(skybus):
    files = {
        "inline.yaml": "secrets: {A: first}",
        "named.yaml": "secrets: {B: }",
        "keys": "B=second",
    }
    for name, text in files.items():
        (skybus.cwd / name).write_text(f"{text}\nworkdir: ." if "yaml" in name else text)

    def left_out(*words):
        [upload] = skybus.json("validate", *words, "--check-paths")["uploads"]
        return list(upload["left_out"])

    assert left_out("inline.yaml") == ["inline.yaml"]
    assert left_out("named.yaml", "--secret-file", "keys") == ["keys"]
    done = skybus(
        "exec", "one", "--workdir", ".", "--secret-file", "keys", "ls keys named.yaml", code=100
    )
    assert "named.yaml" in done.out.splitlines()
    assert "keys: it holds secrets" in done.err


def test_a_star_downloads_the_logs_of_every_job(skybus, client):
    client.wait_for_job("one", submit(client, "echo hi"))
    folders = skybus("logs", "one", "*", "-s", "--dir", "saved").out.splitlines()
    assert len(folders) == len(client.queue("one"))
    assert "not a valid job id" in skybus("logs", "one", "first", code=2).err


def test_skypilots_project_settings_are_not_dropped_silently(skybus):
    (skybus.cwd / ".sky.yaml").write_text("allowed_clouds: [aws]")
    assert ".sky.yaml:1: ignoring allowed_clouds" in skybus("exec", "one", "true").err


def test_a_flag_that_we_lack_is_not_taken_for_another(skybus):
    assert "no cluster" in skybus("launch", "--clone-disk-from", "nil", "true", code=1).err.lower()


def test_the_servers_log(skybus, home):
    line = skybus("api", "logs", "--server-logs", "--no-follow", "--tail", 1).out
    assert line.count("\n") == 1
    assert line in (home / "server.log").read_text()


def test_the_server_stops_and_starts_while_clusters_go_on(skybus):
    assert skybus("api", "stop").out == "The server is stopped.\n"
    assert skybus("api", "stop").out == "The server was not running.\n"
    assert skybus("api", "start").out.startswith("The server is running at http://127.0.0.1:")
    assert "api stop" in skybus("api", "start", "--separate", code=1).err
    assert skybus("exec", "one", "echo back").out == "back\n"


def test_a_follower_waits_for_a_stopped_server_and_does_not_start_it(skybus, home):
    script = f"echo begun; until [ -e {skybus.cwd}/go ]; do sleep 0.02; done; echo ended"
    with skybus.start("exec", "one", script) as follower:
        read_until(follower.stdout, b"begun\n")
        skybus("api", "stop")
        read_until(follower.stderr, b"The server was stopped.")
        assert skybus("api", "stop").out == "The server was not running.\n"
        (skybus.cwd / "go").touch()
        skybus("api", "start")
        assert (follower.stdout.read(), follower.wait()) == (b"ended\n", 0), follower.stderr.read()
    assert "uvicorn.error" not in Path(home, "server.log").read_text()
