"""What fits where, and how GPUs are found."""

import pytest

from skybus_optimizer.ranking import rank
from skybus_provisioner.providers.local import gpus
from skybus_provisioner.providers.protocol import ProviderError
from skybus_shared import fit
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.placement import Machine, ProviderStatus
from skybus_shared.spec import Resources

HOST = Machine(
    cloud="local",
    cpus=8,
    memory=31.3,
    accelerators={"A100-80GB": 4},
    gpu_memory=79.6,
    gpu_vendor="nvidia",
)
LOCAL = ProviderStatus(name="local", enabled=True, detail="", last_resort=True, hosts=[HOST])


def provider(name, price, enabled=True):
    host = HOST.model_copy(update={"cloud": name, "hourly_price": price})
    return ProviderStatus(name=name, enabled=enabled, detail="no credentials", hosts=[host])


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({}, None),
        ({"accelerators": "a100_80gb:4", "cpus": "8", "memory": "32+"}, None),
        ({"accelerators": "80GB"}, None),
        ({"accelerators": "nvidia:24GB+:0.5"}, None),
        ({"cpus": 2, "memory": "8x"}, None),
        ({"accelerators": "24GB"}, "needs 24GB:1"),
        ({"accelerators": "amd:80GB"}, "needs amd:80GB:1"),
        ({"accelerators": "A100"}, "A100-80GB:4 available"),
        ({"accelerators": "A100-80GB:8"}, "needs A100-80GB:8"),
        ({"cpus": "16+"}, "8 CPUs"),
        ({"memory": "8x"}, "needs 64"),
        ({"region": "us-east-1"}, "region"),
        ({"instance_type": "p5.48xlarge"}, "instance_type"),
        ({"image_id": "docker:ubuntu"}, "image_id"),
    ],
)
def test_what_fits_a_machine(wanted, cause):
    found = fit.mismatch(Resources(**wanted), HOST)
    assert cause in found if cause else found is None


def test_every_resource_setting_is_matched_warned_about_or_applied_elsewhere():
    matched = {
        "cloud",
        "region",
        "zone",
        "instance_type",
        "accelerators",
        "cpus",
        "memory",
        "max_hourly_cost",
    }
    by_the_gateway = {"autostop", "priority", "job_recovery"}
    assert {*fit.NEEDED, *fit.PREFERRED, *matched, *by_the_gateway} == Resources.model_fields.keys()


@pytest.mark.parametrize(
    ("clouds", "providers", "ordered", "expected"),
    [
        ([None], [LOCAL, provider("aws", 1, enabled=False)], False, ["local"]),
        ([None], [LOCAL, provider("aws", 2), provider("gcp", 1)], False, ["gcp", "aws"]),
        (["local"], [LOCAL, provider("aws", 1)], False, ["local"]),
        (["aws", "local"], [LOCAL, provider("aws", 1)], False, ["local", "aws"]),
        (["gcp", "aws", "local"], [LOCAL, provider("aws", 1)], True, ["aws", "local"]),
    ],
)
def test_ranking(clouds, providers, ordered, expected):
    candidates = rank([Resources(cloud=cloud) for cloud in clouds], providers, 1, ordered=ordered)
    assert [machine.cloud for machine in candidates] == expected


def test_nodes_on_one_host_each_take_whole_gpus():
    half = [Resources(accelerators="a100-80gb:0.5")]
    assert rank(half, [LOCAL], 4, ordered=False)[0].accelerators == {"A100-80GB": 1}
    assert rank([Resources()], [LOCAL], 4, ordered=False)[0].accelerators is None
    with pytest.raises(Refusal, match="needs a100-80gb:5"):
        rank(half, [LOCAL], 5, ordered=False)


@pytest.mark.parametrize(
    ("product", "model"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB"),
        ("NVIDIA A100 80GB PCIe", "A100-80GB"),
        ("NVIDIA A100-PCIE-40GB", "A100"),
        ("Tesla V100-SXM2-32GB", "V100-32GB"),
        ("Tesla T4", "T4"),
        ("NVIDIA L40S", "L40S"),
        ("NVIDIA GeForce RTX 4090", "RTX4090"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX6000Ada"),
    ],
)
def test_gpu_names(product, model):
    assert gpus.model_name(product) == model


def test_discovery_runs_nvidia_smi_and_respects_what_the_user_hides(tmp_path):
    def discover(script, **environ):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return gpus.discover({"PATH": str(tmp_path), **environ})

    two = "echo '0, GPU-aaa, Tesla T4, 15360'; echo '1, GPU-bbb, NVIDIA GB10, [N/A]'"
    assert discover(two) == [("0", "T4", 15), ("1", "GB10", None)]
    for visible, devices in ("1", ["1"]), ("GPU-aa", ["0"]), ("", []):
        assert [gpu.device for gpu in discover(two, CUDA_VISIBLE_DEVICES=visible)] == devices
    assert discover("exit 9") == []
    with pytest.raises(ProviderError, match="version mismatch"):
        discover("echo version mismatch; exit 18")
