import signal
from pathlib import Path

import pytest

from skybus_shared.link.session_frames import SIZE, Kind
from tests.agent.sessions import Session
from tests.waiting import alive, eventually


async def test_start_up_files_set_variables_but_touch_no_stream(node):
    (node.home / ".bashrc").write_text(
        "case $- in *i*) ;; *) return ;; esac\n"
        "echo noise; echo noise >&2; read -r stolen; cd /; export FROM=bashrc"
    )
    profile = node.home / "miniconda3/etc/profile.d"
    profile.mkdir(parents=True)
    (profile / "conda.sh").write_text('conda() { echo "conda $1" >&2; }')
    command = 'cat; echo "$FROM $SENT $PWD"; conda activate; exit 7'
    session = await Session.shell(node, command, SENT="it's $here")
    await session.send(b"\0\xff\n")
    await session.send(b"")
    assert await session.status() == 7
    assert session.out == b"\0\xff\nbashrc it's $here " + bytes(node.home) + b"\n"
    assert session.err == b"conda activate\n"


async def test_a_command_ends_as_a_script_would(node):
    for command, status in {
        "set -u; echo $unset\necho survived": 127,
        "kill -TERM $$; echo survived": -signal.SIGTERM,
        # Of signals 1 to 31. Under make, glibc leaves its own two ignored in every child.
        "grep -v 'SigIgn:.*[08]0000000$' /proc/self/status | grep SigIgn": 1,
        "": 0,
    }.items():
        session = await Session.shell(node, command)
        assert (await session.status(), session.out) == (status, b""), command


async def test_a_hang_up_ends_the_command_but_not_what_is_under_nohup(node):
    script = "nohup sh -c 'echo $$ >spared; exec sleep 1000' >/dev/null 2>&1 & echo $$; sleep 1000"
    session = await Session.shell(node, script)
    await session.shows(b"\n")
    spared = node.home / "spared"
    await eventually(lambda: spared.exists() and spared.read_text())
    session.channel.close()
    await eventually(lambda: not alive(session.out))
    assert alive(spared.read_text())


@pytest.mark.skipif(Path("/bin/sh").resolve().name != "dash", reason="/bin/sh may be bash here")
async def test_sh_serves_where_there_is_no_bash(node):
    node.environment["PATH"] = str(node.home)
    line = 'echo "[${BASH_VERSION:-sh}]"; exit 4\n'
    for command, terminal in [(line, None), (line, (24, 80)), (None, None), (None, (24, 80))]:
        session = await Session.shell(node, command, terminal)
        if command is None:
            await session.send(line.encode())
        assert await session.status() == 4
        assert b"[sh]" in session.out
        assert not session.err


async def test_a_terminal_has_job_control_and_follows_resizes(node):
    session = await Session.shell(node, terminal=(24, 80))
    await session.send(b"sh -c 'stty size; exec sleep 1000'\n")
    await session.shows(b"24 80")
    await session.send(b"\x1a")
    await session.shows(b"Stopped")
    await session.send(SIZE.pack(50, 132), Kind.RESIZE)
    await session.send(b"stty size\n")
    await session.shows(b"50 132")
    session.out.clear()
    await session.send(b"jobs -p | sed 's/.*/<&>/; s/>/>:/'\n")
    await session.shows(b">:\r\n")
    stopped = session.out.rpartition(b"<")[2].partition(b">")[0]
    assert alive(stopped)
    session.channel.close()
    await eventually(lambda: not alive(stopped))
