"""The pod that is a node: what is asked for, and what its state means. Pure."""

import json
from typing import Any

from skybus_provisioner.providers.protocol import Fault, Instance, NodeRequest
from skybus_provisioner.providers.runpod import credentials, volumes
from skybus_provisioner.providers.runpod.replies import Pod
from skybus_provisioner.providers.runpod.settings import PodSite, RunPodSettings
from skybus_provisioner.providers.vm import container, origin, sites
from skybus_provisioner.providers.vm.container import OWN_ID, Call
from skybus_provisioner.providers.vm.keys import Keys
from skybus_provisioner.providers.vm.marks import Note

MAX_PORTS = 100  # Our own limit. RunPod states none.
NOTE_PREFIX, _NOTE_WIDTH = "SKYBUS_NOTE_", 4096
HIDDEN = credentials.KEY_VARIABLE, origin.VARIABLE, f"{NOTE_PREFIX}0"  # From jobs.
_ORIGIN_SECONDS = 120  # Short, since only the time tells a pod from its copy.
_FAULTS = {
    "EXITED": Fault(
        reason="its pod was stopped, as when credit runs out, and that wipes a pod's disk"
    ),
    "ERROR": Fault(
        reason="RunPod says that its pod has failed: check the image's name and its registry login",
        discard=True,  # It may still be billed.
    ),
}


def body(
    request: NodeRequest, settings: RunPodSettings, keys: Keys, gpu_id: str, places: list[str]
) -> dict[str, Any]:
    site, machine = PodSite.of(request), request.machine
    program, *arguments = container.command(
        keys.client, None, halt=ending(settings.url), unclaimed_seconds=settings.unclaimed_seconds
    )
    gpu = {
        "id": gpu_id,
        "count": site.devices,
        "minVcpuCountPerGpu": int(machine.cpus // site.devices),
        "minRamPerGpu": int(machine.memory // site.devices),
        "minCudaVersion": settings.min_cuda_version,
    }
    mounts = volumes.mounts_of(request)
    return {
        "name": site.name,
        "cloud": "SECURE",
        "dataCenterIds": places,
        "gpu": {field: value for field, value in gpu.items() if value},
        "disk": sites.disk_size(request, least=1),
        "entrypoint": [program],
        "cmd": arguments,
        "ports": [f"{port}/tcp" for port in container.ports_to_publish(request, MAX_PORTS)],
        # RunPod fills secrets into variables, so users' text is only here in packed form.
        "env": {
            **Note.of(request).parts(NOTE_PREFIX, _NOTE_WIDTH),
            **container.host_key_variables(keys.of_host(site.name)),
            "RUNPOD_POD_USER": "0",  # Root, whichever user the image names.
        },
        **({"mounts": {"network": mounts}} if mounts else {}),
    }


def stamped(body: dict[str, Any], now: float) -> dict[str, Any]:
    return body | {"env": body["env"] | origin.stamp(now)}


def is_original(pod: Pod) -> bool:
    return origin.is_original(pod.env, pod.created_at.timestamp(), within=_ORIGIN_SECONDS)


def ending(url: str) -> list[str]:
    """Reports differ on which of these a pod's own key may call. Each ends its bill."""
    mutation = {"query": f'mutation {{ podTerminate(input: {{podId: "{OWN_ID}"}}) }}'}
    return container.api_command(
        Call("DELETE", f"{url}/v2/pods/{OWN_ID}"),
        Call("POST", f"{url}/graphql", json.dumps(mutation), refusal='"errors"'),
        Call("POST", f"{url}/v2/pods/{OWN_ID}/action", json.dumps({"action": "stop"})),
        key_variable=credentials.KEY_VARIABLE,
        id_variable=credentials.POD_VARIABLE,
    )


def instance_of(pod: Pod, site: PodSite, url: str) -> Instance:
    fault = _FAULTS.get(pod.status)
    return Instance(
        **container.as_instance(site, has_usual_image=site.has_usual_image),
        id=pod.id,
        running=fault is None,
        since=None if fault else pod.created_at,
        halt_command=ending(url),
        fault=fault,
        remark=f"as pod {pod.id}, for which RunPod charges ${pod.cost:g} an hour",
    )


def published(pod: Pod) -> dict[int, tuple[str, int]]:
    ports = pod.runtime.ports if pod.runtime and pod.status == "RUNNING" else None
    return {
        port.private: (port.ip, port.public)
        for port in ports or ()
        if port.type == "tcp" and port.private and port.ip and port.public
    }
