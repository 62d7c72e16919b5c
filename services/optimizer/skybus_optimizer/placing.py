"""Chooses the machine for a cluster's next try. Pure."""

from typing import NamedTuple

from skybus_optimizer import pricing, steering
from skybus_optimizer.market import Market
from skybus_optimizer.options import what_happened
from skybus_optimizer.searching import Findings
from skybus_shared import fit
from skybus_shared.contracts.base import Problem
from skybus_shared.contracts.placement import Demand, Machine, Shortage
from skybus_shared.spec import Resources


class Placement(NamedTuple):
    """What `UsePlan` says, whichever cluster has asked."""

    may_free_up: bool
    machine: Machine | None = None
    resources: Resources | None = None
    notes: tuple[str, ...] = ()
    problem: Problem | None = None


def choose(findings: Findings, demand: Demand, market: Market, tried: list[Shortage]) -> Placement:
    """`demand` is as sold, and the findings have an option."""
    if demand.spread:
        best = steering.spread_out(findings.options, demand.spread)
    else:
        best = steering.best(findings.options, demand.steer)
    notes = best.notes(is_new_cloud=all(each.machine.cloud != best.seller.name for each in tried))
    passed = min(findings.options, key=lambda option: option.rank("cost")[1:])
    if passed.mark and passed.is_avoided:
        place = f"{passed.shape.instance_type} in {fit.spell_place(passed.machine())}"
        notes.append(f"Passing over {place}, which {what_happened(passed.mark)}.")
    machine = pricing.for_each_node(best.machine(), demand, market)
    return Placement(findings.may_free_up, machine, best.need.wanted, tuple(notes))
