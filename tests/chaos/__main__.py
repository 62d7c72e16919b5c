"""Runs a seeded campaign of faults against a whole server, and checks what came of it."""

import argparse
import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker, disks, plan, report
from tests.chaos.campaign import Campaign
from tests.chaos.installation import LISTING_LAG_SECONDS, Installation
from tests.chaos.safeguards import SAFEGUARDS

_INSIDE = "CHAOS_HAS_NAMESPACE"


def read_options():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--only", action="append", default=[], help="as in: kill, or 'kill nats'")
    parser.add_argument("--skip", action="append", default=[], help="the same, to leave out")
    parser.add_argument("--without", choices=SAFEGUARDS, help="a safeguard to switch off")
    parser.add_argument("--keep", action="store_true", help="keep its folder, even if it passes")
    options = parser.parse_args()
    try:
        options.kinds = plan.kinds(options.only, options.skip)
    except ValueError as error:
        parser.error(str(error))
    if options.faults < 1 or not options.kinds:
        parser.error("A campaign needs at least one fault.")
    return options


def enter_namespace():
    if not os.environ.pop(_INSIDE, None):
        try:
            command = [*disks.namespace_command(), *sys.orig_argv]
        except disks.NoNamespace as error:
            sys.exit(f"No small disk can be made here: {error}\nAdd `--skip fill` to go without.")
        os.execvpe(command[0], command, os.environ | {_INSIDE: "1"})


def main():
    options = read_options()
    if small_disks := any(action == "fill" for action, _ in options.kinds):
        enter_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("nats").addHandler(logging.NullHandler())  # It would tell of each outage.
    folder, began = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    # Or the developer's own clouds would be enabled, and their settings used.
    os.environ["HOME"] = os.environ["SKYBUS_HOME"] = str(folder)
    print(f"Seed {options.seed}, {options.faults} faults, in {folder}")
    print(f"The cloud's listings lag by {LISTING_LAG_SECONDS} s throughout.", flush=True)

    def tell(faults, jobs):
        ended = sum(job.status is not None for job in jobs)
        print(f"{time.monotonic() - began:5.0f} s: {faults} faults, {ended} jobs ended", flush=True)

    blows = plan.blows(options.seed, options.faults, options.kinds)
    with Installation(
        folder, options.seed, small_disks=small_disks, without=options.without
    ) as bus:
        evidence = Campaign(bus, blows, options.seed).run(tell)
        findings = checker.judge(evidence)
        print(*report.summary(evidence, findings, bus.deaths), sep="\n", flush=True)
        if findings or options.keep:
            report.keep(bus, evidence, findings)
    if findings:
        print(f"\nFAILED. All that it left is in {folder}")
        return 1
    if not options.keep:
        shutil.rmtree(folder)
    print(f"\nPASSED in {time.monotonic() - began:.0f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())
