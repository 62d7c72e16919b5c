"""Searches one cloud's price list for one alternative of a task. Pure."""

import math
from collections.abc import Callable, Iterator
from itertools import compress, count

from skybus_optimizer.catalog.price_list import Group, PriceList, Shelf
from skybus_optimizer.catalog.rows import Place, Shape
from skybus_optimizer.market import Mark, Marks, Seller, is_at, is_within
from skybus_optimizer.options import Option, can_stop, counted_disk_price, is_among, type_stops
from skybus_optimizer.shapes import Need, Standard
from skybus_shared import fit
from skybus_shared.contracts.placement import Abilities, Demand
from skybus_shared.runtime.price_config import Discount
from skybus_shared.spec import Resources
from skybus_shared.spec.errors import did_you_mean


def unable(abilities: Abilities, wanted: Resources, demand: Demand) -> str | None:
    """Why a cloud cannot run this, whatever the machine."""
    image = wanted.image_id or {}
    for key, name in image.items() if isinstance(image, dict) else [("", image)]:
        if key == "docker" or name.startswith("docker:"):
            if not abilities.containers:
                return "it cannot run a container image"
        elif "image_id" not in abilities.settings:
            return "it cannot boot a machine image"
    if demand.mounts_buckets and not abilities.mounts_buckets:
        return "it cannot mount a bucket, which needs `mode: COPY` there"
    if demand.needs_address and not abilities.has_addresses:
        return "a job group's names cannot lead to its nodes, which needs `inter_connection: false`"
    for key in ("accelerator_args", "ports"):
        if getattr(wanted, key) and key not in abilities.settings:
            return f"it does not support resources.{key}"
    if wanted.accelerator_args and wanted.accelerator_args.tpu_vm is False:
        return "it has only TPU VMs"
    if wanted.disk_tier not in (None, "best", *abilities.disk_tiers):
        return f"it has no disks of tier {wanted.disk_tier}"
    if wanted.is_tpu and wanted.names_a_machine_image:
        return "a TPU boots its accelerator_args.runtime_version, and no image_id"
    if wanted.is_tpu and demand.volumes:
        return "its TPUs take no volumes"
    if demand.must_stop and not can_stop(abilities, wanted):
        kind = "spot machines" if wanted.use_spot else "such a TPU"
        return f"it cannot stop {kind}, so autostop needs --down"
    return None


def search(
    seller: Seller, need: Need, standard: Standard, marks: Marks, nodes: int
) -> Iterator[Option]:
    """For each place, the cheapest machine with no shortage, and any cheaper one that has one."""
    barred = _retired(seller) + seller.abilities.stops_except * need.must_stop
    for group in need.groups(seller.prices, standard) if seller.prices else ():
        fitting = need.fitting(group, standard)
        if barred:
            fitting = {n for n in fitting if not is_among(barred, group.shapes[n])}
        if seller.abilities.types_with_gpu_image is not None:
            fitting = {n for n in fitting if _has_image(seller, need.wanted, group.shapes[n])}
        if fitting:
            for shelf in _shelves(group, need.wanted):
                yield from _cheapest(seller, need, group, shelf, fitting, marks, nodes)


def reserved(seller: Seller, need: Need, marks: Marks, nodes: int) -> Iterator[Option]:
    """The machines that fit, of those that the account has reserved."""
    wanted = need.wanted
    for held in seller.provider.reservations if seller.provider and not wanted.use_spot else ():
        if held.free < nodes or not fit.is_named(wanted.instance_type, held.instance_type):
            continue
        exactly = Need(wanted.model_copy(update={"instance_type": held.instance_type}))
        for option in search(seller, exactly, Standard.USUAL, marks, nodes):
            shape = option.shape
            attached = {shape.accelerator: shape.gpus} if shape.paired else None
            is_alike = attached == held.accelerators and bool(shape.accelerator) == bool(need.model)
            if is_alike and option.place.zone == held.zone:
                option.need, option.reservation = need, held.name
                yield option


def _retired(seller: Seller) -> list[str]:
    """A cloud that is only priced is compared as its list has it."""
    return seller.abilities.retired_types * seller.launchable


def _has_image(seller: Seller, wanted: Resources, shape: Shape) -> bool:
    types = seller.abilities.types_with_gpu_image
    if types is None or not (seller.launchable and shape.accelerator):
        return True
    return is_among(types, shape) or wanted.names_a_machine_image


def _shelves(group: Group, wanted: Resources) -> list[Shelf]:
    shelves = group.spot if wanted.use_spot else group.on_demand
    if wanted.region or wanted.zone:
        shelves = [shelf for shelf in shelves if is_at(wanted.region, wanted.zone, shelf.place)]
    if isinstance(wanted.image_id, dict) and (regions := wanted.image_id.keys() - {"docker"}):
        shelves = [shelf for shelf in shelves if shelf.place.region in regions]
    return shelves


def _cheapest(
    seller: Seller,
    need: Need,
    group: Group,
    shelf: Shelf,
    fitting: set[int],
    marks: Marks,
    nodes: int,
) -> list[Option]:
    wanted, place = need.wanted, shelf.place
    here = marks.at(seller.name, place)
    discounts = discounts_at(seller, place, spot=wanted.use_spot)
    lowest_factor = 1 - max(each.percent for each in discounts) / 100 if discounts else 1
    ceiling = math.inf
    if wanted.max_hourly_cost:
        ceiling = wanted.max_hourly_cost - counted_disk_price(seller, wanted) + 1e-9
    # At most one that is clear, one that has a shortage, and one that was tried.
    best: dict[bool | None, Option] = {}
    bar = math.inf if shelf.doubtful else ceiling
    # Most of a shelf is passed over, and this way that takes no Python.
    for position in compress(count(), map(fitting.__contains__, shelf.shapes)):
        shelved, number = shelf.prices[position], shelf.shapes[position]
        if shelved * lowest_factor > bar:
            break
        shape, listed = group.shapes[number], shelf.doubtful.get(number, shelved)
        factor = discount_factor(discounts, shape)
        if listed * factor > ceiling:
            continue
        mark = _first_to_cover(here, shape, wanted, nodes) if here else None
        kind = mark.expires_at is None if mark else None
        if kind not in best or shelved * factor < best[kind].usual_price:
            best[kind] = Option(
                seller, need, shape, place, listed * factor, listed, shelved * factor, mark
            )
            best[kind].median_price = group.medians[number]
            if mark is None:
                if factor == lowest_factor:
                    break
                bar = shelved * factor
    return list(best.values())


def _first_to_cover(marks: list[Mark], shape: Shape, wanted: Resources, nodes: int) -> Mark | None:
    return next((m for m in marks if m.covers(shape, spot=wanted.use_spot, nodes=nodes)), None)


def discounts_at(seller: Seller, place: Place, *, spot: bool) -> list[Discount]:
    return [
        d
        for d in seller.discounts
        if (d.spot or not spot) and is_within(d.infra, seller.name, place)
    ]


def discount_factor(discounts: list[Discount], shape: Shape) -> float:
    """The first that matches applies."""
    for discount in discounts:
        if fit.is_named(discount.instance_type, shape.instance_type):
            return 1 - discount.percent / 100
    return 1


def why_not(seller: Seller, need: Need) -> str:
    """The first thing asked for that this cloud lacks."""
    wanted, prices = need.wanted, seller.prices
    assert prices is not None
    if not any(is_at(wanted.region, wanted.zone, place) for place in prices.places):
        return _no_such_place(seller, prices, wanted)
    groups = list(need.groups(prices, Standard.WITH_SPARE_GPUS))
    shapes = [shape for group in groups for shape in group.shapes]
    if wanted.instance_type and not any(
        need.has_name(shape) for group in prices.groups.values() for shape in group.shapes
    ):
        return f"it has no instance type {wanted.instance_type}"
    gpus = fit.spell_accelerators(wanted.accelerators)
    counts = sorted({shape.gpus for shape in shapes if need.model and need.has_model(shape)})
    if need.model and not counts:
        return f"it has no {need.model}"
    kind = wanted.instance_type or (f"machine with {gpus}" if gpus else "machine")
    size = [f"cpus {wanted.cpus}"] * bool(wanted.cpus)
    size += [f"memory {wanted.memory}"] * bool(wanted.memory)
    sold = f"it has {need.model} in counts of {', '.join(f'{each:g}' for each in counts)}"
    tests: list[tuple[Callable[[Shape], bool], str]] = [
        (need.has_name, f"{kind} does not come with {gpus}"),
        (
            need.has_accelerators,
            f"{kind} does not come with {gpus}" if wanted.instance_type else sold,
        ),
        (need.has_size, f"no {kind} has {' and '.join(size)}"),
        (need.has_disks, f"its price list shows no {kind} with such a disk"),
        (lambda shape: not is_among(_retired(seller), shape), f"it has retired every such {kind}"),
        (
            lambda shape: _has_image(seller, wanted, shape),
            f"it has no usual image for such a {kind}, so that needs an image_id",
        ),
        (
            lambda shape: not need.must_stop or type_stops(seller.abilities, shape),
            f"such a {kind} cannot be stopped there, so autostop needs --down",
        ),
    ]
    for test, cause in tests:
        if not (shapes := list(filter(test, shapes))):
            return cause
    return _why_not_sold(seller, need, kind)


def _why_not_sold(seller: Seller, need: Need, kind: str) -> str:
    wanted = need.wanted
    if any(search(seller, need, Standard.WITH_SPARE_GPUS, Marks(), 1)):
        return "what it has is smaller than usual, burstable, Arm, or has spare GPUs"
    at_any_price = Need(wanted.model_copy(update={"max_hourly_cost": None}))
    options = search(seller, at_any_price, Standard.WITH_SPARE_GPUS, Marks(), 1)
    if (price := min((option.price for option in options), default=None)) is not None:
        price += counted_disk_price(seller, wanted)
        return f"its cheapest costs {fit.spell_price(price)} an hour, over max_hourly_cost"
    where = f" in {wanted.zone or wanted.region}" if wanted.zone or wanted.region else ""
    where = where or " in the regions of image_id" * isinstance(wanted.image_id, dict)
    return (
        f"it lists no {'spot' if wanted.use_spot else 'on-demand'} price for such a {kind}{where}"
    )


def _no_such_place(seller: Seller, prices: PriceList, wanted: Resources) -> str:
    if any(is_at(wanted.region, None, place) for place in prices.places):
        level, asked = "zone", wanted.zone or ""
        names = {p.zone for p in prices.places if is_at(wanted.region, None, p)}
    else:
        level, asked, names = "region", wanted.region or "", {p.region for p in prices.places}
    guess = did_you_mean(asked, sorted(filter(None, names)))
    has_account = seller.provider and seller.provider.zones
    lack = (
        f"no {level} {asked} is open to the account and priced"
        if has_account
        else f"its price list has no {level} {asked}"
    )
    return lack + (f" ({guess})" if guess else "")
