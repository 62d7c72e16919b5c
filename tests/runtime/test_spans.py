"""The spans that are kept for `skybus trace`."""

from skybus_shared.runtime import spans, telemetry
from tests.waiting import eventually

TRACE = "a" * 32
PARENT = f"00-{TRACE}-{'b' * 16}-01"


async def test_a_trace_follows_a_short_timer_and_keeps_only_so_many_spans_of_a_name(start):
    delays = [0.01, 0.01, None]

    async def poll(lease):
        with service.tracing.span("poll", lease.traceparent), telemetry.span("look"):
            return delays.pop(0)

    service = await start(lambda service: service.reconcile("boot", poll))
    with telemetry.within(PARENT):
        async with service.transaction() as tx:
            tx.wake("boot", "node")

    async def names():
        found, is_cut = await spans.read(service.bus, TRACE)
        return len(found) == 6 and (sorted(span.name for span in found), is_cut)

    assert await eventually(names) == (["look"] * 3 + ["poll"] * 3, False)
    for _ in range(2 * spans.MOST_OF_A_NAME):
        service.tracing.start("flood", PARENT).end()
    await service.tracing.keeper.flush(service.bus)
    found, is_cut = await spans.read(service.bus, TRACE)
    assert (len(found), is_cut) == (6 + spans.MOST_OF_A_NAME, True)
