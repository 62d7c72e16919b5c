"""The Service and the Ingress that open a cluster's ports, and where those are reached. Pure."""

from skybus_provisioner.providers.kubernetes import manifests
from skybus_provisioner.providers.kubernetes.merging import Json, merged
from skybus_provisioner.providers.kubernetes.settings import Policy
from skybus_provisioner.providers.protocol import NodeRequest, Rejected, at_address
from skybus_shared.contracts.clusters import Endpoint

MAX_PORTS = 100  # Each takes one of the cluster's few thousand node ports.
_TYPES = {"loadbalancer": "LoadBalancer", "nodeport": "NodePort", "ingress": "ClusterIP"}
_NGINX = "nginx.ingress.kubernetes.io"


def numbers(ports: list[str]) -> list[int]:
    spans = (port.partition("-") for port in ports)
    every = [n for low, _, high in spans for n in range(int(low), int(high or low) + 1)]
    if len(every) > MAX_PORTS:
        raise Rejected(f"a Service can open {MAX_PORTS} ports, and the task has {len(every)}")
    return every


def service(head: NodeRequest, pod: Json, policy: Policy) -> Json:
    ports = [
        {"name": f"port-{n}", "port": n, "targetPort": n} for n in numbers(head.resources.ports)
    ]
    spec = {
        "type": _TYPES[policy.ports],
        "selector": {manifests.KEY_LABEL: head.key},
        "ports": ports,
    }
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": _owned(head, pod, policy),
        "spec": spec,
    }


def ingress(head: NodeRequest, pod: Json, policy: Policy) -> Json:
    name, settings = pod["metadata"]["name"], policy.ingress
    rules: list[Json] = []
    for port in numbers(head.resources.ports):
        backend = {"backend": {"service": {"name": name, "port": {"number": port}}}}
        if settings.domain:
            path = {"path": "/", "pathType": "Prefix", **backend}
            rules.append({"host": f"{name}-{port}.{settings.domain}", "http": {"paths": [path]}})
        else:
            pattern = f"/skybus/{pod['metadata']['namespace']}/{name}/{port}(/|$)(.*)"
            path = {"path": pattern, "pathType": "ImplementationSpecific", **backend}
            rules.append({"http": {"paths": [path]}})
    rewriting = {f"{_NGINX}/use-regex": "true", f"{_NGINX}/rewrite-target": "/$2"}
    annotations = ({} if settings.domain else rewriting) | settings.annotations
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": merged(_owned(head, pod, policy), {"annotations": annotations}),
        "spec": {"ingressClassName": settings.class_name, "rules": rules},
    }


def through_service(made: Json, pod: Json) -> list[Endpoint]:
    balancer, endpoints = _balancer(made), []
    is_waiting = made["spec"]["type"] == "LoadBalancer" and not balancer
    note = "a node port, as no load balancer has been given yet" if is_waiting else None
    for port in made["spec"]["ports"]:
        host = balancer or pod["status"].get("hostIP")
        [at] = at_address(host, [str(port["port" if balancer else "nodePort"])], note)
        endpoints.append(at.model_copy(update={"port": str(port["port"])}))
    return endpoints


def through_ingress(made: Json) -> list[Endpoint]:
    balancer, endpoints = _balancer(made), []
    note = None if balancer else "no ingress controller has taken it up yet"
    for rule in made["spec"]["rules"]:
        [path], host = rule["http"]["paths"], rule.get("host") or balancer
        address = host and f"http://{host}{path['path'].partition('(')[0].rstrip('/')}/"
        port = str(path["backend"]["service"]["port"]["number"])
        endpoints.append(Endpoint(port=port, address=address, note=note))
    return endpoints


def _owned(head: NodeRequest, pod: Json, policy: Policy) -> Json:
    return manifests.metadata(head, pod["metadata"]["name"], policy) | manifests.owner(pod)


def _balancer(made: Json) -> str | None:
    for each in made.get("status", {}).get("loadBalancer", {}).get("ingress", ()):
        return str(each.get("hostname") or each.get("ip"))
    return None
