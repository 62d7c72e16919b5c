"""OpenSSH's own programs, through a real server to real agents."""

import os
import pty
import random
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import termios
from contextlib import contextmanager

import pytest

from skybus import Autostop, Task
from tests.client.shell import Shell, read_until
from tests.waiting import LIMIT_SECONDS, until

DATA = random.Random(5).randbytes(3_000_000)  # More than any window on the way.


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


@pytest.fixture(scope="module")
def home(server_folder):
    return server_folder("ssh") / "it's 100% home"


@pytest.fixture
def skybus(client, home, tmp_path):
    shell = Shell(home, tmp_path)
    shell.env["HOME"] = str(tmp_path)
    return shell


class OpenSsh:
    """Each program is given the configuration with -F, since OpenSSH ignores HOME."""

    def __init__(self, shell, config):
        self.shell, self.config = shell, str(config)

    @contextmanager
    def start(self, program, *words, **streams):
        flags = ["-F", self.config]
        if program == "rsync":
            flags = ["-e", f'ssh -F "{self.config}"']
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [program, *flags, *map(str, words)]
        with subprocess.Popen(command, env=self.shell.env, cwd=self.shell.cwd, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, *words, stdin=b"", code=0):
        with self.start(*words) as process:
            out, err = process.communicate(stdin)
        assert process.returncode == code, err
        return out, err.decode()


@pytest.fixture
def openssh(skybus, home):
    if not (home / "ssh/config").exists():
        skybus("ssh-config")
    return OpenSsh(skybus, home / "ssh/config")


@pytest.fixture
def listener():
    """On the `local` provider, this machine's ports are the node's."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(LIMIT_SECONDS)
        yield server


def assert_joined(near, listener):
    with listener.accept()[0] as far, far.makefile("rb") as asked, near.makefile("rb") as answered:
        near.sendall(b"ping")
        near.shutdown(socket.SHUT_WR)
        assert asked.read() == b"ping"
        far.sendall(b"pong")
        far.shutdown(socket.SHUT_WR)
        assert answered.read() == b"pong"


@needs("ssh")
def test_a_command_has_its_three_streams_and_its_status(openssh):
    assert openssh("ssh", "one", "cat; echo oh >&2; exit 7", stdin=DATA, code=7) == (DATA, "oh\n")


@needs("ssh")
def test_a_command_ends_when_its_output_is_no_longer_read(openssh):
    with openssh.start("ssh", "one", "yes") as ssh:
        assert ssh.stdout.readline() == b"y\n"
        ssh.stdout.close()
        assert ssh.wait() != 0


@needs("ssh")
def test_workers_are_reached_by_flag_and_by_name(skybus, openssh):
    worker = skybus("ssh", "-T", "two", "--node", 1, "echo", "-n", "$HOME").stdout
    assert openssh("ssh", "two-worker1", "echo -n $HOME")[0] == worker
    assert openssh("ssh", "two.skybus", "echo -n $HOME")[0] not in (worker, b"")


@needs("ssh")
def test_a_terminal_carries_its_size_and_ctrl_c(skybus):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with (
        open(ours, "rb") as screen,
        skybus.start("ssh", "one", stdin=theirs, stdout=theirs, stderr=theirs) as ssh,
    ):
        os.close(theirs)
        watch = "trap 'stty size' WINCH; echo $TERM $(stty size); while :; do sleep 0.05; done"
        os.write(ours, f"PS1='$?> '; sh -c {shlex.quote(watch)}\n".encode())
        read_until(screen, b"xterm 24 80")
        termios.tcsetwinsize(ours, (50, 132))
        ssh.send_signal(signal.SIGWINCH)  # This is not its controlling terminal.
        read_until(screen, b"50 132")
        os.write(ours, b"\x03")
        read_until(screen, b"130> ")
        os.write(ours, b"exit 5\n")
        assert ssh.wait() == 5


@pytest.mark.parametrize(
    "copy",
    [
        pytest.param(["scp", "-rp"], marks=needs("ssh", "scp"), id="scp"),
        pytest.param(["rsync", "-a"], marks=needs("ssh", "rsync"), id="rsync"),
    ],
)
def test_a_folder_is_copied_there_and_back(openssh, tmp_path, copy):
    sent = tmp_path / "sent" / "a é" / "it's big"
    sent.parent.mkdir(parents=True)
    sent.write_bytes(DATA)
    sent.chmod(0o750)
    os.utime(sent, (10**9, 10**9))
    openssh(*copy, "sent/", f"one:{copy[0]}")
    openssh(*copy, f"one:~/{copy[0]}/", "back")
    back = tmp_path / "back" / "a é" / "it's big"
    assert back.read_bytes() == DATA
    assert (stat.S_IMODE(back.stat().st_mode), back.stat().st_mtime) == (0o750, 10**9)


@needs("ssh", "sftp")
def test_sftp_manages_files(openssh, tmp_path):
    (tmp_path / "note").write_text("text")
    there = tmp_path / "there"
    there.mkdir()
    for number in range(150):  # More than one reply lists.
        (tmp_path / f"file{number}").touch()
    batch = f'cd "{tmp_path}"\nls -1\ncd there\nmkdir d\nrmdir d\nput note a\nput note e\nrm e\n'
    batch += "rename a b\nln -s b c\n"
    out, err = openssh("sftp", "-b", "-", "one", stdin=f"{batch}df\nget a\n".encode(), code=1)
    assert out.count(b"\nfile") == 150
    assert b"Avail" in out
    assert "not found" in err
    assert sorted(os.listdir(there)) == ["b", "c"]
    assert (os.readlink(there / "c"), (there / "c").read_text()) == ("b", "text")


@needs("ssh")
def test_ssh_forwards_only_to_the_nodes_own_ports(openssh, listener):
    port = listener.getsockname()[1]
    near, theirs = socket.socketpair()
    with near, openssh.start("ssh", f"-Wlocalhost:{port}", "one", stdin=theirs, stdout=theirs):
        theirs.close()
        assert_joined(near, listener)
    refused = openssh("ssh", f"-W127.0.0.2:{port}", "one", code=255)[1]
    assert "only to the node's own localhost" in refused


def test_port_forward_outlives_a_refused_connection(skybus, listener):
    port = listener.getsockname()[1]
    assert "already in use" in skybus("port-forward", "one", port, code=1).err
    with skybus.start("port-forward", "two", f"0:{port}", "--node", 1) as forward:
        address = "127.0.0.1", int(forward.stdout.readline().split()[1].partition(b":")[2])
        with socket.create_connection(address) as near:
            assert_joined(near, listener)
        listener.close()
        with pytest.raises(ConnectionResetError), socket.create_connection(address) as near:
            near.recv(1)
        read_until(forward.stderr, b"connection refused")
        forward.send_signal(signal.SIGINT)
        assert forward.wait() == 130


@needs("ssh")
def test_an_idle_connection_holds_off_autostop_until_it_closes(client, skybus):
    idle = Task.from_command("")
    for request in [client.launch(idle, name, wait=False) for name in ("held", "unused")]:
        client.wait(request)
    announce = ["-oPermitLocalCommand=yes", "-oLocalCommand=echo connected"]
    with skybus.start("ssh", "-N", *announce, "held") as ssh:
        read_until(ssh.stdout, b"connected")
        for name in ("held", "unused"):
            client.autostop(name, Autostop(idle_minutes=0.005))
        until(lambda: client.cluster("unused").status == "STOPPED")
        assert (client.cluster("held").status, ssh.poll()) == ("UP", None)
    until(lambda: client.cluster("held").status == "STOPPED")
    refused = skybus("ssh", "held", code=1).err
    assert refused == "Error: Cluster held is STOPPED, not UP.\n`skybus start held` starts it.\n"


def test_without_openssh_the_error_says_what_to_install(skybus):
    assert "Install the OpenSSH client" in skybus("ssh", "one", env={"PATH": ""}, code=1).err


@needs("ssh")
def test_the_users_own_entries_keep_their_meaning(skybus, home, tmp_path):
    kept = tmp_path / "dotfiles"
    mine = b"# caf\xe9\r\nUser me\r\nHost one\r\n  Port 2222"
    kept.write_bytes(mine)
    kept.chmod(0o640)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").symlink_to(kept)
    openssh = OpenSsh(skybus, kept)
    before = {host: openssh("ssh", "-G", host) for host in ("one", "elsewhere")}

    assert "that node is only one.skybus" in skybus("ssh-config", "--install").err
    assert "already includes" in skybus("ssh-config", "--install").err
    assert kept.read_bytes().partition(b"\n")[2] == mine
    assert stat.S_IMODE(kept.stat().st_mode) == 0o640
    assert {host: openssh("ssh", "-G", host) for host in before} == before
    assert openssh("ssh", "one.skybus", "echo in")[0] == b"in\n"

    kept.write_bytes(kept.read_bytes() + b"\nHost two\n  Port 2223\n")
    assert "now has an entry for two" in openssh("ssh", "two", "true", code=255)[1]
    assert b"proxycommand" not in openssh("ssh", "-G", "two")[0]

    kept.write_bytes(b"")
    skybus("status")
    assert "\nHost one\n" in (home / "ssh/config").read_text()


@needs("ssh")
def test_a_remote_servers_token_stays_in_the_environment(client, skybus, tmp_path):
    token, laptop = client.token(), tmp_path / "laptop"
    skybus.env |= {"SKYBUS_HOME": str(laptop), "SKYBUS_ENDPOINT": client.info().endpoint}
    skybus.env["SKYBUS_TOKEN"] = token
    openssh = OpenSsh(skybus, skybus("ssh-config").out.strip())
    assert [token in file.read_text() for file in laptop.glob("*/*")] == [False, False]
    assert openssh("ssh", "one", "echo in")[0] == b"in\n"
    skybus.env["SKYBUS_TOKEN"] = "wrong"
    assert "token is not valid" in openssh("ssh", "one", "true", code=255)[1]
    skybus.env["SKYBUS_ENDPOINT"] += "/another"
    assert "names another server" in openssh("ssh", "one", "true", code=255)[1]
