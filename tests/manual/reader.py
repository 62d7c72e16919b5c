"""Types a page's examples into one shell, from the top, as its reader would."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sysconfig
from contextlib import suppress

import pytest

from skybus import Client, NotFoundError
from tests.manual import scripts
from tests.manual.pages import ROOT
from tests.manual.scripts import Step
from tests.waiting import until

_ENDLESS = re.compile(r"^.*#.*Until Ctrl-C.*$", re.M)
_SDK = "import sys, skybus\nclient = skybus.Client()\n"


def environment(home):
    """With none of the developer's credentials, and no browser to open."""
    (home / ".curlrc").write_text("fail\nsilent\nshow-error\n")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "BROWSER": "true"}


def follow(blocks, folder, replacements=()):
    """Each command must succeed, or fail if an error is shown, and print the lines shown."""
    for block in blocks:
        for program in scripts.programs(block) if block.language in ("sh", "console") else ():
            if not shutil.which(program) and program in ("curl", "jq", "openssl"):
                pytest.skip(f"{program} is not installed")
    shutil.copytree(ROOT / "examples", folder / "work/examples")
    steps = [(block.where, step) for block in blocks for step in _steps(block)]
    script = "set -eo pipefail\n"
    for number, (_, step) in enumerate(steps):
        fails = any(line.startswith("Error:") for line in step.shown)
        text = f"if {step.script} then exit 1; fi" if fails else _ENDLESS.sub(":", step.script)
        script += f"{{ {text}\n}} > {shlex.quote(str(folder))}/{number}.out 2>&1\n"
    for written, meant in replacements:
        script = script.replace(written, meant)
    (folder / "script").write_text(script)
    code = _run(folder / "script", folder / "work")
    outputs = [path.read_text() for n in range(len(steps)) for path in folder.glob(f"{n}.out")]
    where, last = steps[len(outputs) - 1]
    assert code == 0, f"{where}\n{last.script}\n{outputs[-1:] and outputs[-1]}"
    for (where, step), output in zip(steps, outputs, strict=True):
        missing = scripts.first_missing(step.shown, output)
        assert missing is None, f"{where} shows {missing!r}, but it printed:\n{output}"
    return outputs


def _steps(block):
    if block.given:
        yield Step(block.given, [])
    if block.language in ("sh", "console"):
        yield from scripts.steps(block)
        return
    if block.filename:
        yield Step(f"printf %s {shlex.quote(block.text)} > {block.filename}", [])
    if block.language == "python":
        is_fragment = re.search(r"\b(client|skybus)\.", block.text) and "import " not in block.text
        yield Step(f"python -c {shlex.quote(_SDK * bool(is_fragment) + block.text)}", [])


def _run(script, folder):
    shell = subprocess.Popen(
        ["bash", script], cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        return shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # What the page left in the background.
        shell.wait()


def take_down_everything():
    with Client() as client:
        client.jobs.cancel(all_jobs=True)
        for pool in client.pools.status():
            client.pools.down(pool.name)
        for service in client.serve.status():
            client.serve.down(service.name)
        for cluster in client.status():
            with suppress(NotFoundError):  # A job's own, or one with autostop, may go first.
                client.down(cluster.name)
        until(lambda: not client.status())
        for volume in client.volumes.list():
            client.volumes.delete(volume.name)
