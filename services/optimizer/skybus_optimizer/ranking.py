"""The rules for ranking places. Pure: requests and offers in, candidates out."""

import math
from collections.abc import Iterator, Sequence

from skybus_shared import fit
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.placement import Machine, ProviderStatus
from skybus_shared.spec import Resources

MAX_CANDIDATES = 100


def rank(
    alternatives: Sequence[Resources],
    providers: Sequence[ProviderStatus],
    num_nodes: int,
    *,
    ordered: bool,
) -> list[Machine]:
    """Best first: by price, but by the user's order if there is one. Refuses if nothing fits."""
    found: list[tuple[int, float, Machine]] = []
    causes: list[str] = []
    for position, wanted in enumerate(alternatives):
        for outcome in _try(wanted, providers, num_nodes):
            if isinstance(outcome, str):
                causes.append(outcome)
            else:
                found.append((position if ordered else 0, outcome.hourly_price, outcome))
    if not found:
        raise Refusal(
            "no-capacity",
            f"No place can run this task. {fit.summarise(causes)}.",
            "`skybus check` shows what is available. Flags override the file, as in "
            "`--infra local --gpus none --cpus none --memory none --image-id none`.",
        )
    found.sort(key=lambda candidate: candidate[:2])
    return [machine for _, _, machine in found[:MAX_CANDIDATES]]


def _try(
    wanted: Resources, providers: Sequence[ProviderStatus], num_nodes: int
) -> Iterator[Machine | str]:
    """Yields each machine that fits, and for each place that does not, why."""
    if wanted.cloud:
        allowed = [provider for provider in providers if provider.name == wanted.cloud]
        if not allowed:
            yield f"{wanted.cloud}: this server has no provider for it"
    else:
        usual = [p for p in providers if p.enabled and not p.last_resort]
        allowed = usual or list(providers)
    for provider in allowed:
        if not provider.enabled:
            yield f"{provider.name}: {provider.detail}"
        elif provider.max_nodes and num_nodes > provider.max_nodes:
            yield f"{provider.name}: its max_nodes is {provider.max_nodes}"
        else:
            for host in provider.hosts:
                outcome = _share_of(host, wanted, num_nodes)
                yield f"{provider.name}: {outcome}" if isinstance(outcome, str) else outcome


def _share_of(host: Machine, wanted: Resources, num_nodes: int) -> Machine | str:
    """The nodes share the host's CPUs and memory, and each gets GPUs of its own."""
    each = math.ceil(fit.gpus_asked(wanted))
    in_all = {name: float(each * num_nodes) for name in wanted.accelerators or ()}
    if cause := fit.mismatch(wanted.model_copy(update={"accelerators": in_all}), host):
        return cause
    if not each:
        return host.model_copy(update=dict.fromkeys(("accelerators", "gpu_memory", "gpu_vendor")))
    return host.model_copy(update={"accelerators": dict.fromkeys(host.accelerators or (), each)})
