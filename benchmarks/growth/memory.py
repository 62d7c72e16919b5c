"""The two figures of memory at each size."""

from benchmarks.harness.figures import Figure
from benchmarks.harness.server import Server
from benchmarks.harness.usage import MB


class Memory:
    def __init__(self, server: Server) -> None:
        self._family, self._services = server.family(), server.process("services")
        self._at_rest = self._of_services()

    def figures(self, name: str, may_grow: float) -> list[Figure]:
        growth = self._of_services() - self._at_rest
        return [
            Figure(f"{name}: the whole server (PSS)", [self._family.megabytes()], "MB"),
            Figure(f"{name}: growth of the services", [growth], "MB", at_most=may_grow),
        ]

    def _of_services(self) -> float:
        return self._services.memory_full_info().pss / MB
