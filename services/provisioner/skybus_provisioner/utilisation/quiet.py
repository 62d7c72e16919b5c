"""Which of a node's GPUs are not in use, and when that is worth a write. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from skybus_shared.contracts.utilisation import GpuUse
from skybus_shared.runtime.metric_config import Metrics

Since = dict[str, datetime]  # By device.


@dataclass
class Quiet:
    """A GPU goes on record after half the idle time.

    So one that works in bursts costs no writes, a restart loses little of the count, and a
    cluster's first idle node finds the others on record.
    """

    since: Since = field(default_factory=dict)
    recorded: Since = field(default_factory=dict)
    is_reported: bool = False  # That one of them has had the whole time.

    def note(self, gpus: Sequence[GpuUse], moment: datetime, rule: Metrics) -> None:
        """A GPU that could not be measured stays as it was."""
        for gpu in gpus:
            if gpu.utilisation is None:
                continue
            if gpu.utilisation < rule.idle_gpu_percent / 100:
                self.since.setdefault(gpu.device, moment)
            else:
                self.since.pop(gpu.device, None)

    def idle(self, gpus: Sequence[GpuUse], moment: datetime, rule: Metrics) -> int:
        """It counts only those that were seen to be so just now."""
        overdue = self._for(rule.idle_gpu_seconds, moment)
        return sum(gpu.utilisation is not None and gpu.device in overdue for gpu in gpus)

    def for_record(self, moment: datetime, rule: Metrics) -> Since:
        kept = dict(self.recorded.items() & self.since.items())  # Also if the rule has changed.
        return kept | self._for(rule.idle_gpu_seconds / 2, moment)

    def _for(self, seconds: float, moment: datetime) -> Since:
        return {
            device: since
            for device, since in self.since.items()
            if (moment - since).total_seconds() >= seconds
        }
