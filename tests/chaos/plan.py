"""Which faults a seed has, in what order, and for how long. Pure."""

import itertools
import random
from typing import NamedTuple

from skybus_shared.runtime.nats_rights import BALANCER, RIGHTS
from tests.chaos.disks import DISKS

SERVICES = tuple(RIGHTS)
_BUSY = "gateway", "provisioner", "job-controller", "log-aggregator"
_CONSUMERS = tuple(name for name in SERVICES if name not in (BALANCER, "alerts"))
CLOUD_FAULTS = (
    *("create_timeout", "create_error", "throttle"),
    *("ignored_delete", "no_capacity", "quota"),
)
# By action and target: how often it comes, against the others.
WEIGHTS = {
    **{
        (action, name): 3 if name in _BUSY else 1
        for action, names in {
            "kill": SERVICES,
            "pause": SERVICES,
            "cut": SERVICES,
            "repeat": _CONSUMERS,
            "reorder": _CONSUMERS,
        }.items()
        for name in names
    },
    **{(action, name): 2 for action in ("kill", "pause") for name in ("nats", "postgres")},
    ("kill", "agent"): 8,
    ("kill", "runner"): 2,
    ("pause", "agent"): 5,
    ("cut", "node"): 8,
    ("pause", "link"): 3,
    ("cut", "database"): 4,
    **{("fill", name): 1 for name in DISKS},
    **{("cloud", name): 2 for name in CLOUD_FAULTS},
    ("preempt", "any"): 8,
    ("preempt", "warned"): 3,
}
LONGEST_SECONDS = 8  # Longer than a lease lasts, and than NATS waits for an acknowledgement.


class Blow(NamedTuple):
    action: str
    target: str
    seconds: float
    seed: int  # For what can be chosen only when it falls, such as a node.


def name_of(kind):
    return " ".join(kind[:2])


def kinds(only=(), but=()):
    """A word chooses an action or a target; two words, one kind."""

    def is_named(kind, words):
        return not {*kind, name_of(kind)}.isdisjoint(words)

    for words in (*only, *but):
        if not any(is_named(kind, [words]) for kind in WEIGHTS):
            known = ", ".join(sorted({word for kind in WEIGHTS for word in kind}))
            raise ValueError(f"There is no fault {words!r}. Use one or two of: {known}.")
    return [k for k in WEIGHTS if (not only or is_named(k, only)) and not is_named(k, but)]


def blows(seed, count, chosen):
    """Every action comes before any is repeated, and then every kind."""
    dice = random.Random(seed)
    deck = dice.sample(chosen, len(chosen))
    firsts = {kind[0]: kind for kind in deck}.values()
    deck.sort(key=lambda kind: kind not in firsts)
    weights = [WEIGHTS[kind] for kind in chosen]
    later = (dice.choices(chosen, weights)[0] for _ in itertools.count())
    return [
        Blow(
            *kind,
            round(0.5 + (LONGEST_SECONDS - 0.5) * dice.random() ** 2, 2),
            dice.getrandbits(32),
        )
        for kind in itertools.islice(itertools.chain(deck, later), count)
    ]
