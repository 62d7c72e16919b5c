"""Chooses the zone for one more of a service's spot replicas. Pure."""

from collections import Counter
from collections.abc import Mapping

from skybus_shared.contracts.placement import Spread

MOST_OVER_CHEAPEST = 1.5  # What a zone may cost and still be used just for being another.


def choose(costs: Mapping[str, float], spread: Spread) -> str:
    """`costs` has each place that could take it, the most preferred first."""
    ceiling = min(costs.values()) * MOST_OVER_CHEAPEST
    places = [place for place, cost in costs.items() if cost <= ceiling]
    calm = [place for place in places if place not in spread.shunned]
    # To crowd into the one calm zone would be the greater risk.
    places = calm if len(calm) > 1 else [*calm, *(p for p in places if p not in calm)]
    taken = Counter(spread.taken)
    regions = Counter(map(_region, taken.elements()))
    for _ in range(spread.ahead + 1):
        chosen = min(places, key=lambda place: (taken[place], regions[_region(place)]))
        taken[chosen] += 1
        regions[_region(chosen)] += 1
    return chosen


def _region(place: str) -> str:
    return "/".join(place.split("/")[:2])
