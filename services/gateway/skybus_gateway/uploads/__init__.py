"""Users' files, stored by the hash of their content."""

from skybus_gateway.uploads.collecting import Collector
from skybus_gateway.uploads.manifests import Manifests
from skybus_gateway.uploads.parts import Parts
from skybus_gateway.uploads.receiving import Receiver
from skybus_gateway.uploads.register import Register
from skybus_shared.contracts.base import Owned
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.objects import open_store
from skybus_shared.runtime.service import Service


class Uploads:
    def __init__(self, service: Service, config: LiveFile[Config]) -> None:
        objects = open_store(service.settings)
        self._register = register = Register(service, objects)
        self.receiver = Receiver(register, objects)
        self.manifests = Manifests(register, objects)
        self.parts = Parts(service, register, objects)
        self.collector = Collector(service, config, register, self.parts, objects)

    async def missing(self, caller: Owned, digests: list[str]) -> list[str]:
        """The others are then kept for as long as if they had just arrived."""
        stored = await self._register.use(caller.workspace, digests)
        return [digest for digest in dict.fromkeys(digests) if digest not in stored]
