"""Runs benchmarks one after another, and ends in one table of their figures and the peers'.

A benchmark is a module whose docstring gives its method, and whose `measure(folder, quick=)`
yields figures. It exits with 1 if one failed, and not for a missed target.
"""

import argparse
import signal
import sys
from contextlib import suppress

from benchmarks.harness import machine, part, table
from benchmarks.harness.figures import Figure, Skipped
from benchmarks.harness.table import Outcome
from benchmarks.peers import sandbox

USUAL = (
    *("commands", "plans", "managed", "console", "balancer", "logs", "uploads", "infra"),
    *("kills", "growth", "endurance", "scale", *sandbox.PEERS),
)
WITHOUT_TARGETS = "checkpoints", "buckets", "meters", "tracing"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = f"default: {', '.join(USUAL)}; only by name: {', '.join(WITHOUT_TARGETS)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=names)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that they work")
    options = parser.parse_args()
    if unknown := set(options.names) - {*USUAL, *WITHOUT_TARGETS}:
        parser.error(f"there is no benchmark {min(unknown)!r} ({names})")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux")
    return options


def show(figure: Figure) -> None:
    print(f"  {figure.name}: {table.value(figure)}", file=sys.stderr)


def run(outcome: Outcome, *, quick: bool) -> None:
    print(outcome.name, file=sys.stderr)
    if peer := sandbox.PEERS.get(outcome.name):
        outcome.peer = peer.title
        try:
            within = sandbox.prepare(peer)
        except Skipped as reason:
            outcome.skipped = str(reason)
        else:
            module = f"benchmarks.peers.{outcome.name}"
            part.run(outcome, module, quick=quick, show=show, within=within)
    else:
        part.run(outcome, f"benchmarks.{outcome.name}", quick=quick, show=show)


def main() -> int:
    options, hardware, outcomes, is_whole = parse(), machine.describe(), [], False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        for name in dict.fromkeys(options.names or USUAL):
            outcomes.append(outcome := Outcome(name))
            run(outcome, quick=options.quick)
        is_whole = True
    print(f"\n{table.render(outcomes)}\n\n{hardware}")
    print(f"Seconds taken: {', '.join(f'{each.name} {each.seconds:.0f}' for each in outcomes)}.")
    if options.quick:
        print("The sizes were the quick ones, so the verdicts count for nothing.")
    if not is_whole:
        print("The run was interrupted.")
    return int(not is_whole or any(each.failure for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
