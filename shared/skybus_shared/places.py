"""The places that a workspace may use, each written CLOUD[/REGION[/ZONE]]. Pure."""

from collections.abc import Iterable

from skybus_shared.fit import is_named
from skybus_shared.spec import split_infra


def on_cloud(places: Iterable[str], cloud: str) -> list[str]:
    return [place for place in places if split_infra(place)[0] in (None, cloud)]


def reach_region(places: Iterable[str], region: str | None) -> bool:
    """Whether some of that region is among these places of its cloud."""
    return any(is_named(split_infra(place)[1], region) for place in places)


def reach_zone(places: Iterable[str], region: str | None, *zone_names: str | None) -> bool:
    return any(
        is_named(in_region, region) and is_named(in_zone, *zone_names)
        for _, in_region, in_zone in map(split_infra, places)
    )
