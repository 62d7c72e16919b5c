"""Put this beside the server's config.yaml, and write there: `admin_policy: thrift.Thrift`."""

from typing import Any

from skybus.policy import Policy, Refuse, Request

MOST_IDLE_MINUTES = 30
MOST_COPIES = 8  # Of a cluster's nodes, a pool's workers and a service's replicas.
SIZES = "num_nodes", "workers", "min_workers", "max_workers"
SIZES_OF_SERVICES = "replicas", "min_replicas", "max_replicas", "num_overprovision"


class Thrift(Policy):
    """Clusters stop when idle, managed jobs run on spot machines, and nothing grows too large."""

    def review(self, request: Request) -> Request:
        if request.role == "admin":
            return request
        if "autostop" in request.options:  # In launch, start and autostop, so none can undo it.
            request.options["autostop"] = _limited(request.options["autostop"])
        sections = [request.options]  # A resize or a scaling has no task.
        for task in request.tasks:
            service = task["service"] or {}
            sections += [task, task["pool"] or {}, service, service.get("replica_policy") or {}]
            if request.name == "jobs_launch":
                for resources in task["resources"]:
                    resources["use_spot"] = True
        for section in sections:
            for key in (*SIZES, *SIZES_OF_SERVICES):
                if (section.get(key) or 0) > MOST_COPIES:
                    raise Refuse(f"{key} may be at most {MOST_COPIES}. For more, ask an admin.")
        return request


def _limited(rule: Any) -> dict[str, Any]:
    """The rule is None if none was given, and False if it is being switched off."""
    rule = rule or {"idle_minutes": MOST_IDLE_MINUTES}
    return rule | {"idle_minutes": min(rule["idle_minutes"], MOST_IDLE_MINUTES)}
