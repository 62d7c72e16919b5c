"""Replays the deadline policy on traces of spot availability, one zone at a time.

A trace is a JSON file with `metadata.gap_seconds` and `data`, the instances to be had at each
tick, as in skypilot-org/spot-traces. Costs are relative to on-demand from the start.
"""

import argparse
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from skybus_jobs.deadlines import Choice, Situation, SpotHistory, choose

STEP = 180
WORK = 960 * STEP
RESTART = 4 * STEP
SPOT_PRICE_RATIO = 1 / 3
STEPS_TO_DEADLINE = {"0.6": 1600, "0.8": 1200, "0.9": 1066}  # By the share that the work fills.
LONGEST = max(STEPS_TO_DEADLINE.values())
PRICES = {Choice.SPOT: SPOT_PRICE_RATIO, Choice.ON_DEMAND: 1.0, Choice.WAIT: 0.0}

Policy = Callable[[Situation], Choice]


class BadTraces(Exception):
    pass


class Outcome(NamedTuple):
    cost: float
    missed: int


def greedy(now: Situation) -> Choice:
    """Spot or nothing until time runs short, then on-demand to the end."""
    if now.running is not Choice.WAIT:
        return now.running
    if _is_short_of_time(now):
        return Choice.ON_DEMAND
    return Choice.SPOT if now.spot_available else Choice.WAIT


def eager_uniform_progress(now: Situation) -> Choice:
    """Spot whenever there is some, and on-demand to keep up with an even pace."""
    if now.running is Choice.SPOT:
        return Choice.SPOT
    if _is_short_of_time(now):
        return Choice.ON_DEMAND
    if now.spot_available:
        return Choice.SPOT
    lead = 2 * now.restart if now.running is Choice.ON_DEMAND else 0
    done, deadline = now.work - now.work_left, now.elapsed + now.time_left
    return Choice.ON_DEMAND if done * deadline < (now.elapsed + lead) * now.work else Choice.WAIT


def _is_short_of_time(now: Situation) -> bool:
    return now.time_left < now.work_left + 2 * now.restart


def replay(policy: Policy, window: Sequence[bool], by_trying: bool = False) -> Outcome:
    """One job, due when the window ends. `by_trying` hides spot until the policy asks for it."""
    history, running = SpotHistory(), Choice.WAIT
    elapsed, work_left, starting_left, bill = 0, WORK, 0, 0.0
    deadline = len(window) * STEP
    while work_left:
        # A late job is finished on demand, so that a miss does not look cheap.
        late = elapsed >= deadline
        available = window[min(elapsed // STEP, len(window) - 1)]
        preempted = running is Choice.SPOT and not available
        if preempted:
            running, starting_left = Choice.WAIT, 0
        if preempted or not by_trying:
            history = history.seen(elapsed, available)
        situation = Situation(
            elapsed=elapsed,
            time_left=deadline - elapsed,
            work=WORK,
            work_left=work_left,
            restart=RESTART,
            step=STEP,
            running=running,
            starting_left=starting_left,
            spot_available=available or by_trying,
            spot_price_ratio=SPOT_PRICE_RATIO,
            history=history,
        )
        choice = Choice.ON_DEMAND if late else policy(situation)
        if by_trying and not late:
            if choice is Choice.SPOT:
                history = history.seen(elapsed, available)
            if choice is not Choice.SPOT or not available:
                choice = policy(replace(situation, spot_available=False, history=history))
        if choice is Choice.SPOT and not available:
            raise ValueError(f"the policy chose spot at {elapsed} s, when there was none")
        if choice is not running:
            running, starting_left = choice, 0 if choice is Choice.WAIT else RESTART
        bill += PRICES[running] * STEP
        if starting_left:
            starting_left -= STEP
        elif running is not Choice.WAIT:
            work_left -= STEP
        elapsed += STEP
    return Outcome(bill / (WORK + RESTART), int(elapsed > deadline))


def find_traces(folder: Path) -> list[Path]:
    """Those in the folder, or else below it, where single-node data sets come first."""
    if not folder.is_dir():
        raise BadTraces(f"{folder} is not a folder")
    files = (
        sorted(folder.glob("*.json"))
        or sorted(folder.glob("**/1-node/**/*.json"))
        or sorted(folder.glob("**/*.json"))
    )
    if not files:
        raise BadTraces(f"{folder} holds no traces (*.json)")
    return files


def read_counts(path: Path, step: int) -> list[int]:
    """How many machines are to be had at each step, going by the last sample before it."""
    try:
        trace = json.loads(path.read_bytes())
        gap, counts = trace["metadata"]["gap_seconds"], trace["data"]
    except (OSError, ValueError) as error:
        raise BadTraces(f"{path} cannot be read as JSON: {error}") from error
    except (KeyError, TypeError) as error:
        raise BadTraces(f"{path} needs metadata.gap_seconds and data") from error
    if not isinstance(gap, int | float) or not 0 < gap < inf:
        raise BadTraces(f"{path}: gap_seconds must be a positive number, not {gap!r}")
    if not isinstance(counts, list) or not all(isinstance(n, int | float) for n in counts):
        raise BadTraces(f"{path}: data must be a list of instance counts")
    if len(counts) * gap < step:
        raise BadTraces(f"{path} covers less than {step} seconds")
    return [counts[int(index * step // gap)] for index in range(int(len(counts) * gap // step))]


def read_trace(path: Path) -> list[bool]:
    counts = read_counts(path, STEP)
    if len(counts) < LONGEST:
        raise BadTraces(
            f"{path} covers {len(counts) * STEP / 3600:.1f} hours, "
            f"and the longest deadline needs {LONGEST * STEP / 3600:.0f}"
        )
    return [count > 0 for count in counts]


def cut_windows(path: Path, starts: int) -> list[list[bool]]:
    """The data set's name seeds the starts, so its zones share them."""
    trace = read_trace(path)
    chance = random.Random(f"0:{path.parent.resolve().name}")
    offsets = [int(chance.random() * (len(trace) - LONGEST)) for _ in range(starts)]
    return [trace[offset : offset + LONGEST] for offset in offsets]


def measure(
    name: str, policy: Policy, windows: Sequence[list[bool]], by_trying: bool = False
) -> dict[str, Outcome]:
    """Prints one row of the table."""
    row = {}
    for fraction, steps in STEPS_TO_DEADLINE.items():
        runs = [replay(policy, window[:steps], by_trying) for window in windows]
        cost = round(fmean(run.cost for run in runs), 6)
        row[fraction] = Outcome(cost, sum(run.missed for run in runs))
    _print_row(name, [f"{cost:.3f} ({missed})" for cost, missed in row.values()])
    return row


def _print_row(name: str, cells: Sequence[str]) -> None:
    print(f"{name:30}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="TRACE_DIR")
    parser.add_argument(
        "starts", type=int, nargs="?", default=100, metavar="STARTS", help="jobs per trace (100)"
    )
    options = parser.parse_args(arguments)
    if options.starts < 1:
        parser.error("STARTS must be at least 1")
    try:
        files = find_traces(options.folder)
        windows = [window for path in files for window in cut_windows(path, options.starts)]
    except BadTraces as error:
        parser.error(str(error))
    data_sets = ", ".join(sorted({path.parent.resolve().name for path in files}))
    print(f"{data_sets}: {len(files)} traces, {len(windows)} runs a cell; cost (missed deadlines)")
    _print_row("work / deadline", list(STEPS_TO_DEADLINE))
    measure("greedy", greedy, windows)
    measure("Uniform Progress, eager", eager_uniform_progress, windows)
    row = measure("Skybus, free sight", choose, windows)
    measure("Skybus, sight only by trying", choose, windows, by_trying=True)
    print(json.dumps({fraction: outcome._asdict() for fraction, outcome in row.items()}))


if __name__ == "__main__":
    main()
