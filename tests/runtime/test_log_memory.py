"""Reading a log takes no more memory for its being long."""

import tracemalloc

from skybus_shared.contracts.logs import ReadLogs
from tests.runtime.aggregator import OURS, aggregator

__all__ = ["aggregator"]
LINE, LINES = b"x" * 999 + b"\n", 24_000


async def test_a_tail_or_a_read_from_an_offset_holds_only_a_little_of_a_large_log(aggregator):
    async with aggregator.running():
        await aggregator.write("large", LINE * LINES, step=500_000, close=True)
        await aggregator.pack()
        tracemalloc.start()
        try:
            assert await aggregator.tail("large", 3) == [LINE * 3]
            page = await aggregator.service.bus.ask(
                ReadLogs(**OURS, job_uid="large", attempt=1, offsets={0: 1_000_500})
            )
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert (page.spans[0].data[:500], page.more) == (LINE[500:], True)
    assert peak < len(LINE) * LINES / 3
