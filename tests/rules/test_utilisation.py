from datetime import UTC, datetime, timedelta

import pytest

from skybus_provisioner.providers.kubernetes import dcgm
from skybus_provisioner.utilisation import series
from skybus_provisioner.utilisation.quiet import Quiet
from skybus_provisioner.utilisation.readings import Reading
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.utilisation import GpuUse, NodeUse
from skybus_shared.runtime.metric_config import Metrics

START = datetime(2030, 1, 1, tzinfo=UTC)
RULE = Metrics(idle_gpu_percent=5, idle_gpu_seconds=4)
MIB = 2**20
# One character a second: # is busy, . is unused and ? is unknown. Then r is on record, I is idle.
HISTORIES = {
    "always busy": ("######", "------"),
    "left alone": ("#......", "---rrII"),
    "bursts cost no writes": ("..#..#..#", "---------"),
    "used again": (".....#.", "--rrI--"),
    "a silent driver announces nothing": ("...???.", "--rrrrI"),
    "never measured": ("??????", "------"),
}


@pytest.mark.parametrize(("history", "expected"), HISTORIES.values(), ids=list(HISTORIES))
def test_when_a_gpu_is_idle(history, expected):
    quiet, states = Quiet(), ""
    for second, mark in enumerate(history):
        gpus = [GpuUse(device="0", utilisation={"#": 0.05, ".": 0.04, "?": None}[mark])]
        moment = START + timedelta(seconds=second)
        quiet.note(gpus, moment, RULE)
        quiet.recorded = quiet.for_record(moment, RULE)
        states += "I" if quiet.idle(gpus, moment, RULE) else "r" if quiet.recorded else "-"
    assert states == expected


def test_a_longer_time_in_the_settings_does_not_make_a_gpu_busy():
    quiet = Quiet({"0": START}, recorded={"0": START})
    assert quiet.for_record(START + timedelta(seconds=5), Metrics()) == {"0": START}


def reading(cluster, *percents, idle=0, cpus_used=1):
    accelerators = {"H100": len(percents)} if percents else None
    machine = Machine(cloud="aws", cpus=8, memory=1, accelerators=accelerators, hourly_price=12)
    gpus = [GpuUse(device="0", utilisation=p / 100, temperature_celsius=p) for p in percents]
    sizes = {"cpus": 8, "memory_bytes": 100, "memory_used_bytes": 10}
    use = NodeUse(id="", index=0, time=START, cpus_used=cpus_used, gpus=gpus, **sizes)
    return Reading(cluster, cluster, "default", machine, use, idle)


def test_all_clusters_count_for_the_fleet_and_only_the_largest_are_named():
    readings = [reading(f"small-{n}") for n in range(1000)]
    readings += [reading("mute", cpus_used=None), reading("one", 50)]
    readings += [reading("big", 100, 0, idle=1), reading("big", 75, 25)]
    values = {
        (sample.name.removeprefix("skybus_"), *list(sample.labels.values())[2:]): sample.value
        for family in series.families(readings, 1)
        for sample in family.samples
    }
    assert {key[2] for key in values if key[0].startswith("cluster")} == {"big"}
    expected = {
        ("fleet_nodes", "none"): 1001,
        ("fleet_cpus", "none"): 8000,
        ("fleet_cpus_used", "none"): 1000,
        ("fleet_gpus", "H100"): 5,
        ("fleet_gpus_used", "H100"): 2.5,
        ("fleet_gpu_temperature_celsius", "H100"): 100,
        ("cluster_gpus_used", "H100", "big"): 2,
        ("cluster_idle_gpu_dollars_per_hour", "H100", "big"): 6,
    }
    assert {key: values[key] for key in expected} == expected


def lines(labels, **values):
    return "".join(f"DCGM_FI_{name}{{{labels}}} {value}\n" for name, value in values.items())


OURS = 'container="node",namespace="ml",pod="a"'
PAGES = {
    "two GPUs, beside a stranger's and a free one": (
        "# HELP DCGM_FI_DEV_GPU_UTIL GPU utilization (in %).\n"
        + lines(f'gpu="10",modelName="NVIDIA H100, PCIe",{OURS}', DEV_GPU_UTIL=7)
        + lines(f'gpu="2",{OURS}', DEV_GPU_UTIL=90, PROF_GR_ENGINE_ACTIVE=0.5, DEV_GPU_TEMP=70)
        + lines(f'gpu="2",{OURS}', DEV_FB_USED=3, DEV_FB_FREE=6, DEV_FB_RESERVED=1)
        + lines(f'gpu="2",{OURS}', DEV_POWER_USAGE="302.500000", DEV_SM_CLOCK=1530)
        + lines('gpu="0",namespace="other",pod="a"', DEV_GPU_UTIL=1)
        + lines('gpu="1",namespace="",pod=""', DEV_GPU_UTIL=1),
        [
            {"device": "0", "utilisation": 0.9, "power_watts": 302.5, "temperature_celsius": 70}
            | {"memory_used_bytes": 3 * MIB, "memory_bytes": 10 * MIB},
            {"device": "1", "utilisation": 0.07},
        ],
    ),
    "slices of one GPU": (
        lines(f'gpu="0",GPU_I_ID="1",{OURS}', PROF_GR_ENGINE_ACTIVE=0.25)
        + lines(f'gpu="0",GPU_I_ID="2",{OURS}', PROF_GR_ENGINE_ACTIVE=0),
        [{"device": "0", "utilisation": 0.25}, {"device": "1", "utilisation": 0}],
    ),
    "the first version's names": (
        'dcgm_fi_dev_gpu_util{gpu="0",pod_name="a",pod_namespace="ml"} 50\n',
        [{"device": "0", "utilisation": 0.5}],
    ),
    "passed on by a Prometheus": (
        lines(
            'gpu="0",pod="exporter",namespace="gpu",exported_pod="a",exported_namespace="ml"',
            DEV_GPU_UTIL="50 1700000000000",
        ),
        [{"device": "0", "utilisation": 0.5}],
    ),
    "no values": (
        lines(f'gpu="0",{OURS}', DEV_GPU_UTIL=9223372036854775794)
        + lines(f'gpu="1",{OURS}', DEV_GPU_UTIL="NaN", DEV_FB_USED="many"),
        [],
    ),
    "not an exporter": ('<html>\nDCGM_FI_DEV_GPU_UTIL{pod="a\nDCGM_FI_DEV_GPU_UTIL\n', []),
}


@pytest.mark.parametrize(("page", "expected"), PAGES.values(), ids=list(PAGES))
def test_what_a_dcgm_exporter_says_of_a_pod(page, expected):
    gpus = dcgm.uses_by_pod(page).get(("ml", "a"), [])
    assert [gpu.model_dump(exclude_none=True) for gpu in gpus] == expected
