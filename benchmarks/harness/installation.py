"""A command-line program with a home of its own."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness.figures import Failed, seconds
from skybus_shared.environment import HOST_VARIABLES, select


class Installation:
    def __init__(self, home: str, **variables: str) -> None:
        """It knows none of the user's own hosts, contexts or accounts."""
        self.command: list[str | Path] = [Path(sys.executable).with_name("skybus")]
        own = {"SKYBUS_HOME": home, "HOME": home}
        self.environ = select(os.environ, HOST_VARIABLES) | own | variables

    def run(self, *words: str, prints: str | None = None) -> str:
        done = subprocess.run(
            [*self.command, *words], env=self.environ, capture_output=True, text=True, timeout=300
        )
        if done.returncode or prints not in (None, done.stdout):
            line = " ".join([Path(self.command[0]).name, *words])
            raise Failed(f"`{line}` went wrong:\n{done.stdout}{done.stderr}")
        return done.stdout

    def time(self, *words: str, prints: str | None = None) -> float:
        return seconds(lambda: self.run(*words, prints=prints))
