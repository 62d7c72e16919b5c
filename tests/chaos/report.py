"""What a campaign prints, and what it leaves behind to debug a failure with."""

import json
from collections import Counter
from dataclasses import asdict

from tests.chaos import checker

_SHOWN = 8  # Findings, for each check.


def summary(evidence, findings, deaths):
    bitten = Counter((each.action, each.target) for each in evidence.strikes if each.victim)
    missed = Counter(f"{each.action} {each.target}" for each in evidence.strikes if not each.victim)
    yield f"\nFaults: {bitten.total()} bit"
    for action in sorted({action for action, _ in bitten}):
        counts = {target: count for (each, target), count in bitten.items() if each == action}
        yield f"  {action:<8} {sum(counts.values()):>4}   {_listed(counts)}"
    if missed:
        yield f"  Found nothing to bite, and are not counted: {_listed(missed)}"
    if deaths:
        yield f"  Exited under other faults, and started again: {_listed(deaths)}"
    yield "\nWork"
    for name, count in checker.work_done(evidence).items():
        yield f"  {count:>8}  {name}"
    others = (job for job in evidence.jobs if job.status not in ("SUCCEEDED", "CANCELLED"))
    for fate, count in sorted(Counter(map(_fate, others)).items()):
        yield f"  {count:>8}  {fate}"
    bill = sum(machine.cost for machine in evidence.machines)
    yield f"  The bill is ${bill:.6f}, and the ledger has ${sum(evidence.ledger.values()):.6f}"
    yield "\nChecks"
    for name in checker.CHECKS:
        yield f"  {'FAILED' if name in findings else 'ok':<6}  {name}"
        found = findings.get(name, [])
        yield from (f"            {finding}" for finding in found[:_SHOWN])
        if len(found) > _SHOWN:
            yield f"            and {len(found) - _SHOWN} more"


def keep(bus, evidence, findings):
    """The tables are for whoever debugs it. The checker has not seen them."""
    for name, value in {"evidence": asdict(evidence), "findings": findings}.items():
        (bus.folder / f"{name}.json").write_text(json.dumps(value, indent=1))
    (folder := bus.folder / "tables").mkdir()
    listing = "SELECT relid::regclass::text AS name FROM pg_stat_user_tables"
    for [table] in bus.sql(listing):
        rows = bus.sql(f"SELECT row_to_json(t)::text FROM {table} AS t")
        (folder / f"{table}.jsonl").write_text("".join(f"{row}\n" for [row] in rows))


def _fate(job):
    fate = job.status or ("refused" if job.refusal else "unfinished")
    return f"{job.kind} jobs {fate}" + " on a full disk" * (checker.NO_ROOM in (job.reason or ""))


def _listed(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
