"""Runs one benchmark in a process of its own, so that its failure costs no other figure."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from benchmarks.harness.figures import Figure, Skipped
from benchmarks.harness.table import Outcome

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 3600  # On two cores, `scale` takes nearly half of it.
_CLEAN_UP_SECONDS = 60


def run(
    outcome: Outcome,
    module: str,
    *,
    quick: bool,
    show: Callable[[Figure], None],
    within: Sequence[str] = (),
) -> None:
    """Fills in the outcome as the figures come. `within` is a command to start the process by."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="skybus-bench-", ignore_cleanup_errors=True) as folder:
        words = "-m", __name__, module, folder, "quick" if quick else "full"
        command = [*within, sys.executable, *words]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            overdue = threading.Timer(LIMIT_SECONDS, _end, [process])
            overdue.start()
            try:
                for told in map(json.loads, process.stdout):
                    if "figure" in told:
                        outcome.figures.append(figure := Figure(**told["figure"]))
                        show(figure)
                    else:
                        outcome.skipped, outcome.failure = told.get("skipped"), told.get("failure")
                process.wait()
            finally:
                overdue.cancel()
                _end(process)
                outcome.seconds = time.monotonic() - began
    if process.returncode and not outcome.failure:
        outcome.failure = (
            f"It ended with status {process.returncode} after {outcome.seconds:.0f} s."
        )


def _end(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(_CLEAN_UP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def _measure(module: str, folder: str, size: str) -> None:
    # Whatever the benchmark or its children print must not pass for a figure.
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent answers Ctrl-C with one SIGTERM.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logging.getLogger("skybus").setLevel(logging.ERROR)  # The policy's every change is a warning.
    try:
        for figure in import_module(module).measure(Path(folder), quick=size == "quick"):
            print(json.dumps({"figure": asdict(figure)}), file=pipe)
    except Skipped as reason:
        print(json.dumps({"skipped": str(reason)}), file=pipe)
    except Exception as error:
        traceback.print_exc()
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        print(json.dumps({"failure": f"{type(error).__name__}: {error}"[:1000]}), file=pipe)


if __name__ == "__main__":
    _measure(*sys.argv[1:])
