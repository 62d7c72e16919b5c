"""What the tests make and find in the cluster."""

import json
from contextlib import contextmanager

from skybus_shared.contracts.placement import Machine

MACHINE = Machine(cloud="kubernetes", region="testbed", cpus=0.1, memory=0.1)
POD = "config.kubernetes.pod_config"


def pods(bed, namespace="default"):
    return json.loads(bed.kubectl("get", "pods", "-n", namespace, "-o", "json"))["items"]


def pod_config(**spec):
    return {"kubernetes": {"pod_config": {"spec": spec}}}


@contextmanager
def existing(bed, *objects):
    manifest = {"apiVersion": "v1", "kind": "List", "items": list(objects)}
    bed.kubectl("apply", "-f", "-", given=manifest)
    try:
        yield
    finally:
        bed.kubectl("delete", "--wait=false", "-f", "-", given=manifest)
