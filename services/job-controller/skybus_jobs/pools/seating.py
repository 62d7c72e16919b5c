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
            return Need(_devices(machine), machine.cpus, 0)
        if 0 < (part := sum((machine.accelerators or {}).values())) < 1:  # Its one device is that.
            gpus = min(math.floor(gpus / part * WHOLE + _CRUMB) / WHOLE, 1)
        usual = 0 if gpus else min(1, machine.cpus)
        return Need(gpus, machine.cpus if ask.alone else cpus or usual, memory)
    return fit.summarise(causes)


def _devices(machine: Machine) -> int:
    return math.ceil(sum((machine.accelerators or {}).values()))


def fit_into_one(machine: Machine, nodes: int, ask: Ask, jobs_per_node: int) -> int:
    """How many such tasks an empty worker takes."""
    need = need_on(machine, nodes, ask)
    if isinstance(need, str):
        return 0
    if 0 < need.gpus < 1:  # What is left over on several GPUs does not add up.
        need = need._replace(gpus=1 / int(1 / need.gpus + _CRUMB))
    has = _devices(machine), machine.cpus, machine.memory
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
        self._writer: str | None = None
        self.load, self.is_being_cleared = 0.0, False
        for sitter in sitters:
            self.take(sitter.share)
            self.is_being_cleared |= sitter.evict_at is not None

    def suits(self, ask: Ask) -> Need | None:
        if ask not in self._needs:
            self._needs[ask] = need_on(self._machine, len(self._rooms), ask)
        need = self._needs[ask]
        return None if isinstance(need, str) else need

    def offer(self, ask: Ask) -> Share | None:
        """All of the task's nodes, or none."""
        if (need := self.suits(ask)) is None:
            return None
        if ask.writer and self._writer not in (None, ask.writer):
            return None
        ranks = [
            Rank(node_id=node, runs=True, gpus=devices)
            for node, room in self._rooms.items()
            if need.cpus <= self._cpus[node] + _CRUMB and need.memory <= self._memory[node] + _CRUMB
            if (devices := room.pick(need.gpus)) is not None
        ]
        if len(ranks) < ask.demand.num_nodes:
            return None
        ranks = ranks[: ask.demand.num_nodes]
        return Share(cluster_id=self.cluster.id, ranks=ranks, writer=ask.writer, **need._asdict())

    def take(self, share: Share) -> None:
        for rank in (rank for rank in share.ranks if rank.node_id in self._rooms):
            self._rooms[rank.node_id].take(rank.gpus, share.gpus)
            self._cpus[rank.node_id] -= share.cpus
            self._memory[rank.node_id] -= share.memory
        self._writer = self._writer or share.writer
        self.load += weight(share, self._machine)


def weight(share: Share, machine: Machine | None) -> float:
    """In nodes: the largest part of one that it takes, of GPUs, CPUs or memory."""
    if machine is None:
        return len(share.ranks)
    has = _devices(machine), machine.cpus, machine.memory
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
    then the older job. A line that cannot go keeps workers from those behind, so that small tasks
    neither starve a large one nor take the room that is being made for it.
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
    kept: dict[tuple[str, int], set[str]] = {}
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
            own = kept[line.job_uid, line.step] = _to_keep(free, line.ask)
            free = [bench for bench in free if bench.cluster.id not in own]
            waiting.remove(line)
        if not line.first:
            if line.count:  # The rest of it is read in the next pass, and nobody may pass them.
                return result
            waiting.remove(line)
    if may_evict:
        blocked = sorted((line for line in lines if line.count), key=turn)
        result.evicted = _evict(blocked, kept, on, workers, result, jobs_per_node=jobs_per_node)
    return result


def _points(share: Share, machine: Machine | None) -> int:
    return round(weight(share, machine) * WHOLE)


def _to_keep(fullest_first: list[Bench], ask: Ask) -> set[str]:
    """Of the workers that suit it: those that are being cleared, or else the emptiest."""
    suiting = [bench for bench in fullest_first if bench.suits(ask)]
    cleared = [bench for bench in suiting if bench.is_being_cleared]
    return {bench.cluster.id for bench in cleared or suiting[-1:]}


def _harm(victims: list[Sitter]) -> tuple[list[int], list[float]]:
    """Their priorities, the highest first; and then how long they have run."""
    priorities = sorted((sitter.priority for sitter in victims), reverse=True)
    return priorities, sorted((-sitter.answered_at.timestamp() for sitter in victims), reverse=True)


def _evict(
    blocked: Sequence[Line],
    kept: dict[tuple[str, int], set[str]],
    on: dict[str, list[Sitter]],
    workers: Sequence[Cluster],
    seating: Seating,
    *,
    jobs_per_node: int,
) -> list[Sitter]:
    """The fewest, lowest and youngest that make room, counting those who are leaving already."""
    staying = {worker.id: [s for s in on[worker.id] if not s.evict_at] for worker in workers}
    promised: dict[str, list[Share]] = {worker.id: [] for worker in workers}
    for *_, share in seating.granted:
        promised[share.cluster_id].append(share)

    def make_room(worker: Cluster, line: Line) -> tuple[list[Sitter], Share] | None:
        lower = [sitter for sitter in staying[worker.id] if sitter.priority < line.priority]

        def offer_without(victims: list[Sitter]) -> Share | None:
            bench = Bench(
                worker, (s for s in staying[worker.id] if s not in victims), jobs_per_node
            )
            for share in promised[worker.id]:
                bench.take(share)
            return bench.offer(line.ask)

        def sparing(in_order: list[Sitter]) -> list[Sitter]:
            victims = lower
            for spared in sorted(in_order, key=lambda sitter: -sitter.priority):
                if offer_without(rest := [sitter for sitter in victims if sitter is not spared]):
                    victims = rest
            return victims

        if offer_without(lower) is None:
            return None
        oldest_first = sorted(lower, key=lambda sitter: sitter.answered_at)
        smallest_first = sorted(oldest_first, key=lambda s: weight(s.share, worker.machine))
        victims = min(sparing(oldest_first), sparing(smallest_first), key=_harm)
        share = offer_without(victims)
        return (victims, share) if share else None

    evicted: list[Sitter] = []
    lowest = min((s.priority for sitters in staying.values() for s in sitters), default=math.inf)
    for line in (line for line in blocked if line.priority > lowest):
        for _ in range(min(line.count, len(line.first))):
            ways = [way for worker in workers if (way := make_room(worker, line))]
            if not ways:  # It goes on waiting, so room made on what it keeps would be of no use.
                own = kept.get((line.job_uid, line.step), set())
                workers = [worker for worker in workers if worker.id not in own]
                break
            victims, share = min(ways, key=lambda way: _harm(way[0]))
            staying[share.cluster_id] = [s for s in staying[share.cluster_id] if s not in victims]
            promised[share.cluster_id].append(share)
            evicted += victims
    return evicted
