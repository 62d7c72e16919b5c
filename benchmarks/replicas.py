"""Replays the serve-controller's spot policy on traces of how many machines each zone had.

The traces are those of `benchmarks.spot`. They are taken to start together, and are cut to the
shortest. Costs are relative to the same number of on-demand replicas.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.fleet import Fleet
from benchmarks.spot import BadTraces, read_counts
from skybus_gateway.translation import revisions
from skybus_shared import spec
from skybus_shared.contracts.serving import Revision

STEP = 30
_HEDGED = "spot_placer: dynamic_fallback"
_COVERED = f"{_HEDGED}, dynamic_ondemand_fallback: true"
POLICIES = {
    "spread": "",
    "spread, spot_placer": _HEDGED,
    "  and 1 spare": f"{_HEDGED}, num_overprovision: 1",
    "  and dynamic fallback": _COVERED,
    "  and dynamic fallback, 1 spare": f"{_COVERED}, num_overprovision: 1",
    "  and dynamic fallback, 2 spares": f"{_COVERED}, num_overprovision: 2",
    "  and dynamic fallback, 1 spare, base 1": (
        f"{_COVERED}, num_overprovision: 1, base_ondemand_fallback_replicas: 1"
    ),
}
Traces = dict[str, list[int]]  # By zone, at each step.


class Outcome(NamedTuple):
    whole: float  # The share of the time in which all the replicas wanted took requests...
    up: float  # ...and in which at least one did.
    cost: float


def revision_of(text: str) -> Revision:
    task = spec.load(text).workload.tasks[0]
    return revisions.revision_of(task, {}, secrets_id=None, secrets_digest=None, free_only=False)


def replay(
    traces: Traces, replicas: int, resources: str, policy: str = "", **timing: float
) -> Outcome:
    text = f"""
resources: {{{resources}}}
service: {{ports: 80, replica_policy: {{min_replicas: {replicas}, {policy}}}}}
run: serve
"""
    fleet, serving = Fleet(revision_of(text), list(traces), **timing), []
    fleet.capacity = {zone: counts[0] for zone, counts in traces.items()}
    fleet.run(fleet.start_seconds + STEP, STEP)  # The first start is no outage.
    fleet.bill = 0
    for counts in zip(*traces.values(), strict=False):
        fleet.capacity = dict(zip(traces, counts, strict=True))
        fleet.run(STEP, STEP)
        serving.append(len(fleet.serving()))
    whole, up = (fmean(count >= least for count in serving) for least in (replicas, 1))
    return Outcome(whole, up, fleet.bill / (len(serving) * STEP * replicas))


def read_traces(folder: Path) -> Traces:
    files = sorted(folder.glob("*.json")) or sorted(folder.glob("**/16-node/**/*.json"))
    if not files:
        raise BadTraces(f"{folder} holds no traces (*.json)")
    return {path.stem.partition("_")[0]: read_counts(path, STEP) for path in files}


def _print_row(name: str, outcomes: Sequence[Outcome]) -> None:
    whole, up, cost = map(fmean, zip(*outcomes, strict=True))
    print(f"{name:42}{whole:>10.2%}{up:>10.2%}{cost:>8.3f}", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="TRACE_DIR")
    parser.add_argument("--replicas", type=int, choices=range(1, 65), default=4, metavar="N")
    for name, seconds in ("start", 180), ("notice", 120):
        choices = range(0, 1200, STEP)
        parser.add_argument(f"--{name}", type=int, choices=choices, default=seconds, metavar="S")
    options = parser.parse_args(arguments)
    try:
        traces = read_traces(options.folder)
    except BadTraces as error:
        parser.error(str(error))
    steps, replicas = min(map(len, traces.values())), options.replicas
    traces = {zone: counts[:steps] for zone, counts in traces.items()}
    timing = {"start_seconds": options.start, "notice_seconds": options.notice}
    anywhere = fmean(sum(counts) >= replicas for counts in zip(*traces.values(), strict=True))
    print(f"{', '.join(traces)}: {steps * STEP / 86400:.1f} days, {replicas} replicas")
    print(f"Together the zones had that many spot machines for {anywhere:.2%} of the time.")
    print(f"{'':42}{'all ready':>10}{'any ready':>10}{'cost':>8}")
    _print_row("on-demand only", [replay(traces, replicas, "", **timing)])
    alone = {z: replay(traces, replicas, f"use_spot: true, zone: {z}", **timing) for z in traces}
    _print_row("spot in one zone, the mean", list(alone.values()))
    _print_row("spot in one zone, the best", [max(alone.values())])
    for name, policy in POLICIES.items():
        _print_row(name, [replay(traces, replicas, "use_spot: true", policy, **timing)])


if __name__ == "__main__":
    main()
