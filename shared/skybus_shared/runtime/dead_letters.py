"""The stream of messages that were set aside."""

from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.topology import DEAD_LETTERS


class Shelf:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def counts(self) -> dict[str, int]:
        """By service."""
        info = await self._bus.client.jetstream().stream_info(DEAD_LETTERS, "skybus.dlq.*")
        return {key.rpartition(".")[2]: n for key, n in (info.state.subjects or {}).items()}
