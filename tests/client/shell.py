"""Runs the real command as a user would: through pipes, or on a terminal."""

import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

SKYBUS = [sys.executable, "-m", "skybus"]


def clean_environment(home):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SKYBUS_", "OTEL_"))}
    kept.pop("NO_COLOR", None)
    return kept | {"SKYBUS_HOME": str(home), "TERM": "xterm"}


class Shell:
    def __init__(self, home, cwd):
        self.env = clean_environment(home)
        self.cwd = cwd

    def __call__(self, *words, code=0, env=None, stdin=""):
        done = subprocess.run(
            [*SKYBUS, *map(str, words)],
            env=self.env | (env or {}),
            cwd=self.cwd,
            input=stdin.encode(),
            capture_output=True,
        )
        done.out = done.stdout.decode(errors="replace")
        done.err = done.stderr.decode()
        assert done.returncode == code, done.out + done.err
        assert "Traceback" not in done.err
        return done

    def json(self, *words):
        return json.loads(self(*words, "-o", "json").stdout)

    @contextmanager
    def start(self, *words, env=None, **streams):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [*SKYBUS, *map(str, words)]
        with subprocess.Popen(
            command, env=self.env | (env or {}), cwd=self.cwd, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def on_terminal(self, *words, typed="", columns=80, env=None):
        """The exit code and everything that was drawn."""
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        screen = b""
        with self.start(*words, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            os.write(ours, typed.encode())
            with suppress(OSError):
                while drawn := os.read(ours, 4096):
                    screen += drawn
            os.close(ours)
            return process.wait(), screen.decode()


def read_until(stream, text):
    seen = b""
    while text not in seen:
        more = stream.read1()
        assert more, f"ended before {text!r}: {seen!r}"
        seen += more
    return seen
