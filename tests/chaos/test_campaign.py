"""Short campaigns on the real system: one that must pass, and one that must not."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from tests.chaos import disks

pytestmark = pytest.mark.timeout(900)


def campaign(folder, *options):
    command = [sys.executable, "-m", "tests.chaos", *options]
    root, environ = Path(__file__).parents[2], os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, cwd=root, env=environ, stdout=subprocess.PIPE, text=True) as run:
        try:
            print(report := run.communicate()[0])
        finally:
            run.terminate()  # Which lets it stop what it has started.
    return run.returncode, report


def test_a_short_campaign_passes(tmp_path):
    options = ["--seed", "1", "--faults", "24"]
    try:
        disks.namespace_command()
    except disks.NoNamespace as error:
        options += "--skip", "fill"
        warnings.warn(f"No disk is filled, as there is no mount namespace: {error}", stacklevel=1)
    code, report = campaign(tmp_path, *options)
    assert (code, "\nPASSED" in report) == (0, True)
    assert "Faults: 24 bit" in report
    assert not list(tmp_path.glob("chaos-*"))


def test_the_checker_notices_a_safeguard_that_is_off(tmp_path):
    options = "--without", "log-offsets", "--only", "repeat log-aggregator", "--faults", "1"
    code, report = campaign(tmp_path, *options)
    failed = [line.strip() for line in report.splitlines() if line.startswith("  FAILED")]
    assert (code, failed) == (1, ["FAILED  no log byte lost or repeated"])
    [kept] = tmp_path.glob("chaos-*")
    assert "what is stored is not what it wrote" in (kept / "findings.json").read_text()
    assert (kept / "tables/logs.logs.jsonl").read_text()
