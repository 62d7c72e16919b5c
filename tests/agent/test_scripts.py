import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.agent.stand_in import run_step, setup_step
from tests.waiting import alive, eventually


async def test_output_is_bytes_in_order_and_partial_lines_come_at_once(node):
    job = await node.start(
        r"printf '1\r'; printf '\377' >&2; echo 3 >/dev/stderr; printf 4; cat; sleep 1000"
    )
    await node.until(lambda: node.logs[job].endswith(b"4"))
    assert node.logs[job] == b"1\r\xff3\n4"


async def test_setup_and_run_are_separate_quiet_interactive_shells(node):
    (node.home / ".bashrc").write_text(
        "case $- in *i*) ;; *) return ;; esac\nalias greet='echo hello'; cd /; export WHO=bashrc\n"
    )
    run = run_step('greet "$WHO!x" ${LEFT:-gone} $STEP\ntrue &\nwait\nfalse\npwd\nexit 0')
    run["env"] = {"STEP": "run"}
    printed = await node.output_of(
        setup_step("export LEFT=over; cd /"), run, env={"WHO": "task", "STEP": "attempt"}
    )
    assert printed == f"hello task!x gone run\n{node.workdir}\n"
    assert not (node.home / ".bash_history").exists()


async def test_there_is_no_job_control(node):
    assert (
        await node.output_of("setsid sh -c 'sleep 0.1; echo first'; echo second")
        == "first\nsecond\n"
    )


async def test_a_failed_step_ends_the_attempt(node):
    for script, code, reason in [
        ("exit 3", 3, "exit status 3"),
        ("set -e\nfalse\necho not reached", 1, "exit status 1"),
        ("kill -9 $$", 137, "killed by SIGKILL"),
    ]:
        result = await node.run("true", setup_step(script), "echo not reached")
        assert (result.outcome, result.reason, result.text) == ("failed", reason, "")
        assert (result.report["step"], result.report["exit_code"]) == (1, code)


async def test_steps_wait_until_they_are_allowed(node):
    job = await node.start(setup_step("echo setup"), "echo run", allowed_steps=0)
    assert (await node.reported(job, "waiting"))["step"] == 0
    await node.change(job, allowed_steps=1)
    await node.until(lambda: node.reports[job]["step"] == 1 and node.reports[job]["waiting"])
    assert await node.printed(job, "setup\n") == "setup\n"
    await node.change(job, allowed_steps=2)
    result = await node.result(job)
    assert (result.text, result.report["step"], result.report["exit_code"]) == (
        "setup\nrun\n",
        2,
        0,
    )


async def test_large_and_awkward_text_arrives_intact(node):
    awkward = "a'b\"c\\n $HOME `id` !! \x01\x7f é\n\r\n"
    env = {"ODD": awkward, "WIDE": awkward * 3000, "HUGE": awkward * 20_000, "not.a-name": "kept"}
    script = (
        f"cat >script <<'END'\n{awkward * 20_000}END\n"
        'printenv ODD >odd; printenv WIDE >wide; echo "$HUGE" >huge; printenv not.a-name'
    )
    printed = await node.output_of(script, env=env)
    assert printed == "skybus: HUGE is too large to export; only the shell has it\nkept\n"
    for name in ("ODD", "WIDE", "HUGE"):
        assert (node.workdir / name.lower()).read_bytes().decode() == env[name] + "\n"
    assert (node.workdir / "script").read_bytes().decode() == awkward * 20_000
    assert "'BAD' cannot be set" in (await node.run("true", env={"BAD": "a\0b"})).reason


async def test_secrets_reach_the_job_and_nothing_else(node):
    secrets = {"TOKEN": "hunter2-xyzzy", "KEY": "-----BEGIN\nbody-of-the-key\n-----END"}
    node.acknowledging = False
    job = await node.start(
        'printenv TOKEN | rev; echo "$KEY" | sed -n 2p; printf "a ${TOKEN:0:5}"\n'
        'until [ -e go ]; do sleep 0.02; done; echo "${TOKEN:5} done"; sleep 1000',
        secrets=secrets,
    )
    assert await node.printed(job, "a ") == "yzzyx-2retnuh\n***\na "
    (node.workdir / "go").touch()
    assert await node.printed(job, "done\n") == "yzzyx-2retnuh\n***\na *** done\n"
    stored = b"".join(path.read_bytes() for path in node.home.rglob("*") if path.is_file())
    family = psutil.Process(node.hello["pid"]).children(recursive=True)
    commands = str([process.as_dict(["cmdline"]) for process in family]).encode()
    assert b"yzzyx" in stored
    assert b"--rcfile" in commands
    for secret in (b"hunter2", b"body-of"):
        assert secret not in stored + commands


async def test_a_missing_tool_gets_a_hint_only_if_the_script_fails(node):
    script = "uv sync; seq 100000; printf partial; exit $CODE"
    result = await node.run(script, env={"CODE": "1", "PATH": "/bin"})
    assert result.reason.startswith("exit status 1; this node has no uv")
    assert result.text.endswith(f"partial\nskybus: hint: {result.reason.split('; ', 1)[1]}\n")
    assert "hint" not in await node.output_of(script, env={"CODE": "0", "PATH": "/bin"})


async def test_a_tool_that_setup_missed_is_the_hint_when_run_fails(node):
    result = await node.run(setup_step("uv sync; true"), "exit 1", env={"PATH": "/bin"})
    assert result.reason.startswith("exit status 1; this node has no uv")


async def test_an_environment_that_bashrc_activates_stays_active(node):
    (node.home / ".bashrc").write_text("export VIRTUAL_ENV=/mine")
    assert await node.output_of("echo $VIRTUAL_ENV", own_python=True) == "/mine\n"


async def test_the_conda_on_the_path_can_activate_and_an_active_one_wins(node):
    conda = node.home / "tools"
    (conda / "etc/profile.d").mkdir(parents=True)
    (conda / "etc/profile.d/conda.sh").write_text('conda() { echo "shell function: $*"; }')
    (conda / "bin").mkdir()
    (conda / "bin/conda").touch(0o755)
    node.environment["PATH"] += f":{conda}/bin"
    (node.home / ".bashrc").write_text("export CONDA_PREFIX=/base")
    printed = await node.output_of("conda activate x; echo ${VIRTUAL_ENV:-none}", own_python=True)
    assert printed == "shell function: activate x\nnone\n"


@pytest.mark.skipif(Path("/bin/sh").resolve().name != "dash", reason="/bin/sh may be bash here")
async def test_sh_serves_where_there_is_no_bash(node):
    node.environment["PATH"] = str(node.home)
    script = 'echo "${BASH_VERSION:-sh} $WORD"; echo $VIRTUAL_ENV; exit 4'
    result = await node.run(script, env={"WORD": "it's"}, own_python=True)
    assert (result.text, result.reason) == (f"sh it's\n{node.home}/sky-user-env\n", "exit status 4")


async def test_racing_jobs_get_pip_in_the_nodes_own_environment(node):
    venv = node.home / "sky-user-env"
    scripts = ["pip3 --version", "python -m pip --version", "pip --version"]
    jobs = [node.add(script, own_python=True) for script in scripts]
    await node.push()
    for job in jobs:
        result = await node.result(job)
        assert result.outcome == "succeeded", result.text
        assert f" from {venv}/lib/python3" in result.text
    (node.workdir / "wheel/mine-1.dist-info").mkdir(parents=True)
    for name, text in {
        "mine.py": "print(__file__)",
        "mine-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: mine\nVersion: 1\n",
        "mine-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "mine-1.dist-info/RECORD": "",
    }.items():
        (node.workdir / "wheel" / name).write_text(text)
    wheel = shutil.make_archive(node.workdir / "mine", "zip", node.workdir / "wheel")
    shutil.move(wheel, node.workdir / "mine-1-py3-none-any.whl")
    printed = await node.output_of(
        setup_step("pip install -q --no-index ./*.whl"),
        "python3 -m mine; deactivate; echo $PATH",
        own_python=True,
    )
    assert printed.startswith(f"{venv}/lib/python3")
    assert printed.endswith(f"/mine.py\n{node.environment['PATH']}\n")


async def test_a_python_without_ensurepip_says_so(node):
    code = "import sys; sys.modules['ensurepip'] = None; import pip"
    result = await node.run(f'python -c "{code}"', own_python=True)
    assert result.outcome == "failed"
    assert "has no ensurepip" in result.text


async def test_a_runner_that_left_nothing_behind_takes_the_next_job_and_then_goes(node):
    look = "echo $PPID; ls -x /proc/self/fd; grep SigBlk /proc/self/status; echo ${ONCE:-unset}"
    seen = {}

    async def has_a_runner_again():
        runner, *rest = (await node.output_of(look)).splitlines()
        is_again = runner in seen
        seen[runner] = rest
        return is_again and runner

    first = await node.output_of(look, secrets={"ONCE": "of the first job"})
    seen[first.split()[0]] = None
    runner = await eventually(has_a_runner_again)
    assert seen[runner] == [*first.splitlines()[1:-1], "unset"]
    await eventually(lambda: not alive(runner))


async def test_a_runner_with_a_daemon_takes_no_other_job(node):
    runner, daemon = (await node.output_of(setup_step("sleep 1000 & echo $PPID $!"))).split()
    job = await node.start("echo $PPID.; sleep 1000")
    assert await node.printed(job, ".") != f"{runner}.\n"
    await node.cancel(job)
    assert alive(daemon)


async def test_a_job_does_not_depend_on_a_runner_that_has_died_while_free(node):
    runner = int(await node.output_of("echo $PPID"))
    with suppress(ProcessLookupError):
        os.kill(runner, signal.SIGKILL)
    await eventually(lambda: not alive(runner))
    assert await node.output_of("echo ran") == "ran\n"
