"""Who runs next, and on which GPUs. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from skybus_jobs.records import Entry, Rank
from skybus_shared.contracts.clusters import Node

WHOLE = 10_000  # Shares of one GPU. Task files give fractions to four places.


@dataclass
class Room:
    """What is left on one node."""

    node_id: str
    jobs: int
    free: dict[str, int]

    def pick(self, gpus: float) -> list[str] | None:
        """A fraction goes on the fullest GPU that has room, to keep whole ones free."""
        share, count = _share_and_count(gpus)
        devices = sorted((d for d in self.free if self.free[d] >= share), key=self.free.__getitem__)
        return devices[:count] if self.jobs > 0 and len(devices) >= count else None

    def take(self, devices: list[str], gpus: float) -> None:
        self.jobs -= 1
        for device in self.free.keys() & devices:
            self.free[device] -= _share_and_count(gpus)[0]


def _share_and_count(gpus: float) -> tuple[int, int]:
    return (round(gpus * WHOLE), 1) if 0 < gpus < 1 else (WHOLE, int(gpus))


def _rooms(nodes: Sequence[Node], entries: Sequence[Entry], jobs_per_node: int) -> dict[str, Room]:
    rooms = {n.id: Room(n.id, jobs_per_node, dict.fromkeys(n.gpus, WHOLE)) for n in nodes}
    for entry in entries:
        for rank in entry.attempt.ranks if entry.attempt else ():
            if rank.runs and rank.node_id in rooms:
                rooms[rank.node_id].take(rank.gpus, entry.needs.gpus)
    return rooms


def free_gpus(nodes: Sequence[Node], entries: Sequence[Entry]) -> int:
    """Those of which no job has any share."""
    rooms = _rooms(nodes, entries, 0).values()
    return sum(share == WHOLE for room in rooms for share in room.free.values())


def schedule(
    nodes: Sequence[Node], entries: Sequence[Entry], jobs_per_node: int
) -> dict[str, list[Rank] | str]:
    """For each waiting job, by uid: the ranks to start it on, or why it goes on waiting.

    Jobs go by priority, then in order. One that cannot start keeps its turn: nothing behind it
    takes a GPU, so a large job is not starved by small ones. Jobs that need no GPU may pass it.
    """
    rooms = _rooms(nodes, entries, jobs_per_node)
    setting_up = min((entry.job.id for entry in entries if _is_setting_up(entry)), default=None)
    setup_runs = any(entry.attempt and _is_setting_up(entry) for entry in entries)
    waiting = [entry for entry in entries if entry.attempt is None]
    decisions: dict[str, list[Rank] | str] = {}
    first_in_line = None
    waiting.sort(key=lambda entry: (-entry.job.priority, entry.job.id))
    for entry in waiting:
        job, gpus = entry.job, entry.needs.gpus
        if setting_up is not None and setting_up < job.id:
            decisions[job.uid] = f"waiting for the setup of job {setting_up}"
        elif gpus and first_in_line:
            decisions[job.uid] = "waiting behind other jobs that need GPUs"
        elif (ranks := _place(list(rooms.values()), entry)) is not None:
            decisions[job.uid] = ranks
            setup_runs = setup_runs or entry.needs.sets_up
        else:
            decisions[job.uid] = _shortage(entry, jobs_per_node, list(rooms.values()))
            first_in_line = first_in_line or (entry if gpus else None)
    # A setup that cannot begin, for want of GPUs, must not lock everyone out for hours.
    for entry in waiting if setting_up is not None and not setup_runs else ():
        may_pass = not (entry.needs.gpus or entry.needs.sets_up)
        if may_pass and isinstance(decisions[entry.job.uid], str):
            ranks = _place(list(rooms.values()), entry)
            decisions[entry.job.uid] = ranks or decisions[entry.job.uid]
    return decisions


def _is_setting_up(entry: Entry) -> bool:
    return entry.needs.sets_up and (entry.attempt is None or not entry.attempt.is_prepared)


def _place(rooms: list[Room], entry: Entry) -> list[Rank] | None:
    """All of the job's nodes, or none."""
    needs = entry.needs
    count = entry.job.num_nodes if needs.runs else 0
    offers = [(room, picked) for room in rooms if (picked := room.pick(needs.gpus)) is not None]
    if len(offers) < count:
        return None
    ranks = []
    for room, devices in offers[:count]:
        room.take(devices, needs.gpus)
        ranks.append(Rank(node_id=room.node_id, runs=True, gpus=devices))
    if needs.prepares:
        chosen = {rank.node_id for rank in ranks}
        ranks += [Rank(node_id=r.node_id, runs=False) for r in rooms if r.node_id not in chosen]
    return ranks


def _shortage(entry: Entry, jobs_per_node: int, rooms: list[Room]) -> str:
    count, gpus = entry.job.num_nodes, entry.needs.gpus
    if sum(room.jobs > 0 for room in rooms) < count:
        return f"waiting for a free slot: a node runs {jobs_per_node} jobs at once (jobs_per_node)"
    where = f" on each of {count} nodes" if count > 1 else ""
    return f"waiting for {gpus:g} free GPU{'s' * (gpus > 1)}{where}"
