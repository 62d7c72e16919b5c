"""Which waiting tasks get which part of a worker, and who must make way. Pure."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from skybus_jobs.pools.records import Ask, Line, Share, Sitter
from skybus_jobs.records import Rank
from skybus_jobs.scheduling import WHOLE, Room
from skybus_shared import fit
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.placement import Machine

_CRUMB = 1e-6


class Need(NamedTuple):
    """On each node."""

    gpus: float
    cpus: float
    memory: float


def need_on(machine: Machine, nodes: int, ask: Ask) -> Need | str:
    """Or why it does not fit. A task that asks for nothing gets one CPU, or a whole GPU node."""
    if ask.demand.num_nodes > nodes:
        return f"a worker has {nodes} of the {ask.demand.num_nodes} nodes that the task needs"
    causes = []
    for wanted in ask.demand.resources:
        if cause := fit.mismatch(wanted, machine) or fit.other_image(wanted, machine):
            causes.append(cause)
            continue
        gpus, cpus = fit.gpus_asked(wanted), fit.cpus_asked(wanted)
        memory = min(fit.memory_asked(wanted, cpus or 1) or 0, machine.memory)
        if machine.accelerators and not (gpus or cpus or memory):
            return Need(math.ceil(sum(machine.accelerators.values())), machine.cpus, 0)
        usual = 0 if gpus else min(1, machine.cpus)
        return Need(gpus, machine.cpus if ask.alone else cpus or usual, memory)
    return fit.summarise(causes)


def fit_into_one(machine: Machine, nodes: int, ask: Ask, jobs_per_node: int) -> int:
    """How many such tasks an empty worker takes."""
    need = need_on(machine, nodes, ask)
    if isinstance(need, str):
        return 0
    has = math.ceil(sum((machine.accelerators or {}).values())), machine.cpus, machine.memory
    limits = [int(have / each + _CRUMB) for have, each in zip(has, need, strict=True) if each]
    return max(min([jobs_per_node, *limits]), 1) * (nodes // ask.demand.num_nodes)


class Bench:
    """What is left on one worker."""

    def __init__(self, cluster: Cluster, sitters: Iterable[Sitter], jobs_per_node: int) -> None:
        assert cluster.machine is not None
        self.cluster, self._machine = cluster, cluster.machine
        self._rooms = {
            node.id: Room(node.id, jobs_per_node, dict.fromkeys(node.gpus, WHOLE))
            for node in cluster.nodes
        }
        self._cpus = dict.fromkeys(self._rooms, self._machine.cpus)
        self._memory = dict.fromkeys(self._rooms, self._machine.memory)
        self._needs: dict[Ask, Need | str] = {}
        self.load = 0.0
        for sitter in sitters:
            self.take(sitter.share)

    def suits(self, ask: Ask) -> Need | None:
        if ask not in self._needs:
            self._needs[ask] = need_on(self._machine, len(self._rooms), ask)
        need = self._needs[ask]
        return None if isinstance(need, str) else need

    def offer(self, ask: Ask) -> Share | None:
        """All of the task's nodes, or none."""
        if (need := self.suits(ask)) is None:
            return None
        ranks = [
            Rank(node_id=node, runs=True, gpus=devices)
            for node, room in self._rooms.items()
            if need.cpus <= self._cpus[node] + _CRUMB and need.memory <= self._memory[node] + _CRUMB
            if (devices := room.pick(need.gpus)) is not None
        ]
        if len(ranks) < ask.demand.num_nodes:
            return None
        return Share(
            cluster_id=self.cluster.id, ranks=ranks[: ask.demand.num_nodes], **need._asdict()
        )

    def take(self, share: Share) -> None:
        for rank in (rank for rank in share.ranks if rank.node_id in self._rooms):
            self._rooms[rank.node_id].take(rank.gpus, share.gpus)
            self._cpus[rank.node_id] -= share.cpus
            self._memory[rank.node_id] -= share.memory
        self.load += weight(share, self._machine)


def weight(share: Share, machine: Machine | None) -> float:
    """In nodes: the largest part of one that it takes, of GPUs, CPUs or memory."""
    if machine is None:
        return len(share.ranks)
    has = sum((machine.accelerators or {}).values()), machine.cpus, machine.memory
    parts = zip((share.gpus, share.cpus, share.memory), has, strict=True)
    return len(share.ranks) * max((used / have for used, have in parts if have), default=1)


@dataclass
class Seating:
    granted: list[tuple[Line, str, Share]] = field(default_factory=list)  # With the task's uid.
    evicted: list[Sitter] = field(default_factory=list)
    served: list[str] = field(default_factory=list)


def seat(
    lines: Sequence[Line],
    sitters: Sequence[Sitter],
    workers: Sequence[Cluster],
    served: Sequence[str],
    *,
    jobs_per_node: int,
    may_evict: bool,
) -> Seating:
    """Takes those that it seats out of their lines.

    Higher priority goes first; then the owner who has least of the pool, or was served longest ago;
    then the older job. A line that cannot go keeps the emptiest worker that suits it from those
    behind, so that small tasks do not starve a large one.
    """
    result = Seating(served=list(served))
    on: dict[str, list[Sitter]] = {worker.id: [] for worker in workers}
    machines, usage = {worker.id: worker.machine for worker in workers}, Counter[str]()
    for sitter in sitters:
        on.setdefault(sitter.share.cluster_id, []).append(sitter)
        usage[sitter.owner] += _points(sitter.share, machines.get(sitter.share.cluster_id))
    free = [Bench(worker, on[worker.id], jobs_per_node) for worker in workers]

    def turn(line: Line) -> tuple[int, ...]:
        last = result.served.index(line.owner) if line.owner in result.served else -1
        return -line.priority, usage[line.owner], last, line.job_id, line.step

    waiting = [line for line in lines if line.first]
    while waiting and free:
        line = min(waiting, key=turn)
        free.sort(key=lambda bench: -bench.load)  # The others can then go idle, and be removed.
        for bench in free:
            if share := bench.offer(line.ask):
                bench.take(share)
                line.count -= 1
                result.granted.append((line, line.first.pop(0), share))
                usage[line.owner] += _points(share, bench.cluster.machine)
                result.served = [*(o for o in result.served if o != line.owner), line.owner]
                break
        else:
            free = _without_emptiest(free, line.ask)
            waiting.remove(line)
        if not line.first:
            waiting.remove(line)
    if may_evict:
        blocked = sorted((line for line in lines if line.count), key=turn)
        result.evicted = _evict(blocked, on, workers, result, jobs_per_node)
    return result


def _points(share: Share, machine: Machine | None) -> int:
    return round(weight(share, machine) * WHOLE)


def _without_emptiest(benches: list[Bench], ask: Ask) -> list[Bench]:
    kept = next((bench for bench in reversed(benches) if bench.suits(ask)), None)
    return [bench for bench in benches if bench is not kept]


def _evict(
    blocked: Sequence[Line],
    on: dict[str, list[Sitter]],
    workers: Sequence[Cluster],
    seating: Seating,
    jobs_per_node: int,
) -> list[Sitter]:
    """The fewest, lowest and youngest that make room, counting those who are leaving already."""
    staying = {worker.id: [s for s in on[worker.id] if not s.evict_at] for worker in workers}
    promised: dict[str, list[Share]] = {worker.id: [] for worker in workers}
    for *_, share in seating.granted:
        promised[share.cluster_id].append(share)

    def make_room(worker: Cluster, line: Line) -> tuple[list[Sitter], Share] | None:
        lower = [sitter for sitter in staying[worker.id] if sitter.priority < line.priority]
        lower.sort(key=lambda sitter: (sitter.priority, -sitter.answered_at.timestamp()))

        def offer_without(victims: list[Sitter]) -> Share | None:
            bench = Bench(
                worker, (s for s in staying[worker.id] if s not in victims), jobs_per_node
            )
            for share in promised[worker.id]:
                bench.take(share)
            return bench.offer(line.ask)

        if offer_without(lower) is None:
            return None
        for spared in reversed(lower.copy()):
            if offer_without(rest := [sitter for sitter in lower if sitter is not spared]):
                lower = rest
        share = offer_without(lower)
        return (lower, share) if share else None

    evicted: list[Sitter] = []
    lowest = min((s.priority for sitters in staying.values() for s in sitters), default=math.inf)
    for line in (line for line in blocked if line.priority > lowest):
        for _ in range(min(line.count, len(line.first))):
            ways = [way for worker in workers if (way := make_room(worker, line))]
            if not ways:
                break
            victims, share = min(ways, key=lambda way: [s.priority for s in reversed(way[0])])
            staying[share.cluster_id] = [s for s in staying[share.cluster_id] if s not in victims]
            promised[share.cluster_id].append(share)
            evicted += victims
    return evicted
