"""Fits one alternative of a task onto the team's own hardware. Pure."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from skybus_optimizer.catalog.rows import Place, Shape
from skybus_optimizer.market import Market, Seller, is_within
from skybus_optimizer.options import Option
from skybus_optimizer.shapes import Need
from skybus_shared import accelerators, fit
from skybus_shared.contracts.placement import Demand, Host, Machine, ProviderStatus
from skybus_shared.runtime.price_config import Prices
from skybus_shared.spec import Resources

# For a task that does not say: CPUs, gigabytes, and the most of a host that these may come to.
_WITHOUT_GPUS = 2, 4, 0.25
_FOR_EACH_GPU = 4, 16, 0.8
_ROUNDING = 1e-6


class Misfit(NamedTuple):
    cause: str
    may_free_up: bool = False


class Size(NamedTuple):
    cpus: float
    memory: float
    gpus: int


def options(
    market: Market, seller: Seller, need: Need, demand: Demand
) -> Iterator[Option | Misfit]:
    """One for each place and model of GPU, since all of a cluster's nodes are alike."""
    provider, wanted = seller.provider, need.wanted
    assert provider is not None
    if demand.config and not wanted.zone:
        zone = demand.config.zone_on(seller.name, with_gpus=bool(wanted.accelerators))
        wanted = wanted.model_copy(update={"zone": zone})
    named = [host for host in provider.hosts if fit.is_named(wanted.region, host.region)]
    yield from _unreachable(provider, wanted, is_known=bool(named))
    groups: dict[tuple[object, ...], list[Host]] = {}
    for host in [host for host in named if fit.is_named(wanted.zone, host.zone)] or named:
        if cause := _unfit(market.settings, host, wanted, demand.num_nodes):
            yield Misfit(_at(host, cause))
        else:
            kind = (_model(host), host.instance_type) if wanted.accelerators else ()
            groups.setdefault((host.region, host.zone, *kind), []).append(host)
    for order, hosts in enumerate(groups.values()):
        yield _option(market, seller, need, hosts, demand.num_nodes, order)


def price_of(settings: Prices, host: Host, model: str, gpus: float) -> float:
    """An hour of one node, by the first rule that matches."""
    for rule in settings.own_hardware:
        is_model = not rule.accelerator or (
            accelerators.key(rule.accelerator) in accelerators.keys(model, host.gpu_memory)
        )
        if is_model and is_within(rule.infra, host.cloud, Place(host.region, host.zone)):
            return rule.per_node_hour + rule.per_gpu_hour * gpus
    return host.hourly_price


def _unreachable(
    provider: ProviderStatus, wanted: Resources, *, is_known: bool
) -> Iterator[Misfit]:
    parts = [part for part in provider.parts if fit.is_named(wanted.region, part.region)]
    for part in (part for part in parts if not part.works):
        yield Misfit(f"{part.host or part.region}: {part.detail}", may_free_up=True)
    if not (is_known or parts):
        regions = sorted({part.region for part in provider.parts})
        yield Misfit(f"it has no {wanted.region}" + f", only {', '.join(regions)}" * bool(regions))
    elif not is_known and all(part.works for part in parts):
        yield Misfit(f"{parts[0].region}: it has no machine that takes work", may_free_up=True)


def _unfit(settings: Prices, host: Host, wanted: Resources, nodes: int) -> str | None:
    each = math.ceil(fit.gpus_asked(wanted))
    price = price_of(settings, host, _model(host) if each else "", each)
    # Where nothing is shared out, all the nodes are on this one host.
    together = nodes if host.free_cpus is None else 1
    gpus = {name: float(each * together) for name in wanted.accelerators or ()}
    changes = {"accelerators": gpus, "memory": None if _is_ratio(wanted) else wanted.memory}
    whole = host.model_copy(update={"hourly_price": price})
    if cause := fit.mismatch(wanted.model_copy(update=changes), whole):
        return cause
    if wanted.image_id and not wanted.container_image(host.region):
        return "it runs container images, written docker:NAME, and boots no machine image"
    if host.gpu_tasks_only and not (each or wanted.zone):
        return "it is kept for tasks with GPUs"
    has = sum((host.accelerators or {}).values())
    if each and host.slice_nodes and (nodes, each) != (host.slice_nodes, has):
        whole_slice = f"num_nodes: {host.slice_nodes} with {_model(host)}:{has:g}"
        return f"its {host.instance_type} slice is taken whole, as {whole_slice}"
    return None


def _option(
    market: Market, seller: Seller, need: Need, hosts: list[Host], nodes: int, order: int
) -> Option | Misfit:
    wanted, first, spreads = need.wanted, hosts[0], seller.abilities.spreads
    size = _size(wanted, hosts)
    model = _model(first) if size.gpus else ""
    ever, free = (_room(hosts, size, spreads, now=now) for now in (False, True))
    each = f"{size.cpus:g} CPUs, {size.memory:g} GB" + f", {model}:{size.gpus}" * bool(size.gpus)
    if ever < nodes:
        cause = f"it could hold {ever} of the {nodes} nodes, each with {each}"
        return Misfit(_at(first, cause + " and a host of its own" * spreads))
    if free < nodes and not seller.abilities.queues:
        cause = f"there is room now for {free} of the {nodes} nodes, each with {each}"
        if first.free_cpus is None:
            cause = f"the task needs {model}:{size.gpus * nodes}, and {first.free_gpus} are free"
        return Misfit(_at(first, cause), may_free_up=True)
    price = price_of(market.settings, first, model, size.gpus)
    no_gpus = dict.fromkeys(("accelerators", "gpu_memory", "gpu_vendor", "instance_type"))
    node = Machine.model_validate(
        dict(first)
        | {"hourly_price": price, "cpus": size.cpus, "memory": size.memory}
        | {"image": wanted.container_image(first.region)}
        | ({"accelerators": {model: size.gpus}} if size.gpus else no_gpus)
    )
    shape = Shape(node.instance_type or "", size.cpus, size.memory, model, size.gpus)
    place = Place(first.region, first.zone)
    # What is free on a host is known first hand, so only this launch's own tries count.
    tried = (mark for mark in market.marks.at(seller.name, place) if mark.expires_at is None)
    mark = next((mark for mark in tried if mark.covers(shape, spot=False, nodes=nodes)), None)
    option = Option(seller, need, shape, place, price, price, price, mark, node)
    option.must_wait, option.order = free < nodes, order
    return option


def _size(wanted: Resources, hosts: Sequence[Host]) -> Size:
    """What was asked for. A default leaves enough for the host's other GPUs to be used."""
    gpus = math.ceil(fit.gpus_asked(wanted))
    if hosts[0].free_cpus is None:
        return Size(hosts[0].cpus, hosts[0].memory, gpus)
    cpus_each, memory_each, most = _FOR_EACH_GPU if gpus else _WITHOUT_GPUS
    shares = [most * gpus / sum((h.accelerators or {}).values()) if gpus else most for h in hosts]
    pairs = list(zip(hosts, shares, strict=True))
    usual_cpus = min(cpus_each * (gpus or 1), *(host.cpus * share for host, share in pairs))
    usual_memory = min(memory_each * (gpus or 1), *(host.memory * share for host, share in pairs))
    cpus = fit.cpus_asked(wanted) or _round_down(usual_cpus)
    memory = fit.memory_asked(wanted, cpus)
    if memory is None:
        memory = _round_down(usual_memory)
    elif not _is_ratio(wanted):  # A host reports a little less than it was sold with.
        memory = min(memory, *(host.memory for host in hosts))
    return Size(cpus, memory, gpus)


def _room(hosts: Sequence[Host], size: Size, spreads: bool, *, now: bool) -> int:
    """For how many nodes."""
    by_host: dict[object, int] = {}  # A host with two models of GPU is listed twice.
    for host in hosts:
        has = host.cpus, host.memory, sum((host.accelerators or {}).values())
        free = host.free_cpus or 0, host.free_memory or 0, host.free_gpus
        pairs = list(zip(free if now else has, size, strict=True))
        counted = pairs[2:] if host.free_cpus is None else pairs
        room = min((int(have / each + _ROUNDING) for have, each in counted if each), default=10**6)
        by_host[host.name or id(host)] = (min(room, 1) if spreads else room) * host.count
    return sum(by_host.values())


def _is_ratio(wanted: Resources) -> bool:
    """Memory for each CPU, when the number of CPUs is still ours to choose."""
    return not wanted.cpus and (wanted.memory or "").endswith("x")


def _round_down(amount: float) -> float:
    return math.floor(amount) or math.floor(amount * 20) / 20


def _model(host: Host) -> str:
    return next(iter(host.accelerators or ()), "")


def _at(host: Host, cause: str) -> str:
    place = "/".join(filter(None, (host.region, host.zone)))
    return f"{place}: {cause}" if place else cause
