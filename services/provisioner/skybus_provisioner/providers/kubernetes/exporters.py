"""Finds and reads the DCGM exporter on a pod's host."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar
from urllib.parse import quote

from skybus_provisioner.providers.kubernetes import dcgm
from skybus_provisioner.providers.kubernetes.merging import Json
from skybus_provisioner.providers.kubernetes.settings import Dcgm
from skybus_provisioner.providers.protocol import ProviderError
from skybus_shared.contracts.utilisation import GpuUse

if TYPE_CHECKING:
    from skybus_provisioner.providers.kubernetes.api import Api

log = logging.getLogger(__name__)
Value = TypeVar("Value")

# Of NVIDIA's GPU Operator, and of the exporter's own chart and GKE's.
_SELECTORS = (
    "app=nvidia-dcgm-exporter",
    "app.kubernetes.io/name in (dcgm-exporter,gke-managed-dcgm-exporter)",
)
_PAGE_SECONDS = 5  # The pods of one host share a reading.
_SEARCH_SECONDS = 60


class _Recent(Generic[Value]):
    """Results, and failures too, that are shared for a while."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._kept: dict[str, tuple[float, asyncio.Future[Value]]] = {}  # The oldest first.

    async def get(self, key: str, make: Callable[[], Awaitable[Value]]) -> Value:
        moment = time.monotonic()
        while self._kept and self._kept[oldest := next(iter(self._kept))][0] < moment:
            del self._kept[oldest]
        if key not in self._kept:
            self._kept[key] = moment + self._seconds, asyncio.ensure_future(make())
        return await asyncio.shield(self._kept[key][1])


class Exporters:
    def __init__(self, api: "Api", settings: Dcgm) -> None:
        self._api, self._settings = api, settings
        self._addresses = _Recent[str](_SEARCH_SECONDS)
        self._pages = _Recent[dict[dcgm.Pod, list[GpuUse]]](_PAGE_SECONDS)
        self._troubles: set[str] = set()

    async def gpu_use(self, pod: Json) -> list[GpuUse]:
        if not (host := pod["spec"].get("nodeName")):
            return []
        try:
            if url := self._settings.url:
                address = url.replace("{host}", _in_url(pod["status"].get("hostIP", host)))
            else:
                address = await self._addresses.get(host, lambda: self._find(host))
            uses = await self._pages.get(address, lambda: self._read(address))
        except ProviderError as error:
            if host not in self._troubles:
                self._troubles.add(host)
                log.warning("The use of GPUs on Kubernetes node %s is not known: %s", host, error)
            return []
        self._troubles.discard(host)
        return uses.get((pod["metadata"]["namespace"], pod["metadata"]["name"]), [])

    async def _find(self, host: str) -> str:
        """A URL, or a path of the API server."""
        settings = self._settings
        within = f"/namespaces/{quote(settings.namespace, safe='')}" if settings.namespace else ""
        for selector in [settings.selector] if settings.selector else _SELECTORS:
            listing = await self._api.call(
                "GET",
                f"/api/v1{within}/pods",
                labelSelector=selector,
                fieldSelector=f"spec.nodeName={host},status.phase=Running",
            )
            for pod in listing["items"] or ():
                if settings.direct:
                    return (
                        f"http://{_in_url(pod['status'].get('podIP', ''))}:{settings.port}/metrics"
                    )
                namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
                return f"/api/v1/namespaces/{namespace}/pods/{name}:{settings.port}/proxy/metrics"
        raise ProviderError("no DCGM exporter runs there")

    async def _read(self, address: str) -> dict[dcgm.Pod, list[GpuUse]]:
        return await asyncio.to_thread(dcgm.uses_by_pod, await self._api.page(address))


def _in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address
