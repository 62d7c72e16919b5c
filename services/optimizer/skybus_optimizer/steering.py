"""What a managed job or a service asks of a placement, beyond the lowest price. Pure."""

from collections.abc import Sequence

from skybus_optimizer.options import Option
from skybus_shared import fit, spreading
from skybus_shared.contracts.placement import Spread, Steer


def best(options: Sequence[Option], steer: Steer | None) -> Option:
    """A region is shunned only for machines of the same sort, so never spot for on-demand."""
    ranked = sorted(options, key=lambda option: option.rank("cost"))
    if steer is None:
        return ranked[0]
    for option in ranked:
        is_there = (option.seller.name, option.place.region) == (steer.cloud, steer.region)
        if is_there == steer.towards and (is_there or _sort_of(option) == _sort_of(ranked[0])):
            return option
    return ranked[0]


def spread_out(options: Sequence[Option], spread: Spread) -> Option:
    ranked = sorted(options, key=lambda option: option.rank("cost"))
    if not ranked[0].need.wanted.use_spot:
        return ranked[0]
    places: dict[str, Option] = {}
    for option in (each for each in ranked if _sort_of(each) == _sort_of(ranked[0])):
        places.setdefault(fit.spell_place(option.machine()), option)
    return places[spreading.choose({name: each.cost for name, each in places.items()}, spread)]


def _sort_of(option: Option) -> tuple[object, ...]:
    return option.standing(), option.need.wanted.use_spot, option.host is None
