"""Which bytes the limits on logs take away. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from skybus_logs import ordering
from skybus_logs.ordering import Gap
from skybus_shared.runtime.log_config import Logs

MAX_SEGMENT_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Limits:
    age: timedelta | None = None
    log_bytes: int | None = None
    total_bytes: int | None = None

    @classmethod
    def of(cls, logs: Logs) -> Self:
        return cls(
            timedelta(days=logs.keep_days) if logs.keep_days else None,
            round(logs.max_log_gb * 1e9) if logs.max_log_gb else None,
            round(logs.max_total_gb * 1e9) if logs.max_total_gb else None,
        )

    @property
    def segment_bytes(self) -> int:
        """Only whole segments are deleted, so under a small cap they are small."""
        caps = filter(None, (self.log_bytes, self.total_bytes))
        return min([MAX_SEGMENT_BYTES, *(cap // 8 for cap in caps)])

    def is_over(self, size: int) -> bool:
        return self.log_bytes is not None and size > self.log_bytes

    def middle(self, size: int, gaps: Sequence[Gap]) -> range:
        """What must go from one log. A quarter of its cap is for its start, the rest its end."""
        if self.log_bytes is None or not self.is_over(size - ordering.missing(gaps)):
            return range(0)
        head = self.log_bytes // 4
        return range(ordering.past_gaps(head, gaps), size - (self.log_bytes - head))
