"""What a pod with GPUs asks of its cluster."""

import pytest

from skybus_provisioner.providers.kubernetes import hardware, manifests
from skybus_provisioner.providers.kubernetes.settings import Policy
from skybus_provisioner.providers.protocol import CLUSTER_TAG, INSTALLATION_TAG, NodeRequest
from skybus_shared.contracts.placement import Machine

KEY = "k" * 32
VENDORS = {
    "nvidia.com/gpu": {"nvidia.com/gpu.product": "Tesla-T4"},
    "amd.com/gpu": {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"},
}


@pytest.mark.parametrize(("resource", "labels"), VENDORS.items(), ids=list(VENDORS))
def test_a_gpu_pod_tolerates_only_its_own_vendors_taint_and_has_no_privilege(resource, labels):
    gpu = hardware.accelerator_of(labels, {resource: 8})
    machine = Machine(cloud="kubernetes", cpus=2, memory=4, accelerators={gpu.model: 1})
    tags = {CLUSTER_TAG: "c", INSTALLATION_TAG: "i"}
    request = NodeRequest(
        key=KEY, group=[KEY], region="context", index=0, machine=machine, tags=tags
    )
    pod = manifests.pod(request, "name", manifests.policy_of(request, Policy()), gpu, now=0)["spec"]
    assert [(each["key"], each["effect"]) for each in pod["tolerations"]] == [
        (resource, "NoSchedule")
    ]
    assert not {"securityContext", "hostNetwork", "hostPID", "hostIPC"} & pod.keys()
    assert "securityContext" not in pod["containers"][0]
