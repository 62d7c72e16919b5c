"""A pool's tasks share a workdir. Which of them could write to the same artifact paths? Pure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

_PREFIXES = "SKYPILOT_", "SKYBUS_"
_OF_A_TASK = {prefix + "TASK_ID" for prefix in _PREFIXES} | {"SKYBUS_CHECKPOINT_DIR"}
_OF_A_COPY = {prefix + "JOB_RANK" for prefix in _PREFIXES}


class Clash(IntEnum):
    NONE = 0
    OTHER_JOBS = 1  # And other tasks of its own file.
    COPIES = 2  # Even the copies in one sweep.


def clash_of(paths: Iterable[str], matrix: Mapping[str, Sequence[str]], repeats: int) -> Clash:
    varying = {name for name, values in matrix.items() if len(values) > 1}

    def of_one(path: str) -> Clash:
        named = set(re.findall(r"\$\{?(\w+)", path))
        if named & _OF_A_TASK:
            return Clash.NONE
        tells_copies_apart = named & _OF_A_COPY or (repeats == 1 and varying <= named)
        return Clash.OTHER_JOBS if tells_copies_apart else Clash.COPIES

    return max(map(of_one, paths), default=Clash.NONE)
