"""The rules of volumes: what a task asks for, where that pins it, and a volume's life."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_gateway.translation import submissions, volume_mounts
from skybus_provisioner.providers.protocol import ProviderError, Rejected
from skybus_provisioner.providers.volumes import FoundVolume, VolumeRequest
from skybus_provisioner.volumes import placing, rules
from skybus_provisioner.volumes.records import VolumeRecord
from skybus_provisioner.volumes.rules import Step
from skybus_shared import pinning, spec
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.placement import Abilities, ProviderStatus
from skybus_shared.contracts.volumes import VolumeKind, VolumeOrder, VolumeTerms

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LATER = NOW + timedelta(seconds=30)
THERE = FoundVolume(id="disk")


def record(name="v", place="aws/us-east-1/us-east-1a", *, use_existing=False, **state):
    cloud, region, zone = spec.split_infra(place)
    terms = VolumeTerms(use_existing=use_existing)
    return VolumeRecord(
        id="key",
        owner="anna",
        workspace="default",
        order=VolumeOrder(name=name, cloud=cloud, region=region, zone=zone, terms=terms),
        request=VolumeRequest(key="key", name=name, region=region, zone=zone, terms=terms, tags={}),
        created_at=NOW,
        begun_at=NOW,
        **state,
    )


def task_of(text):
    return spec.load(text).workload.tasks[0]


def refusal(call, *arguments):
    with pytest.raises(Refusal) as caught:
        call(*arguments)
    return caught.value.problem.detail


MOUNTS = {
    "by name": ("volumes: {/a: v}", ("/a", "v", None, True, False)),
    "for the cluster": ("volumes: {/a: {size: 1Ti}}", ("/a", None, 1024, False, False)),
    "made if missing": ("volumes: {/a: {name: v, size: 5}}", ("/a", "v", 5, True, False)),
    "a host's folder": ("volumes: {/a: {host_path: /b}}", ("/a", None, None, False, True)),
    "a file mount": (
        "file_mounts: {a: {store: volume, name: v, config: {disk_size: 5}}}",
        ("~/sky_workdir/a", "v", 5, False, False),
    ),
    "a resource": (
        "resources: {volumes: [{name: v, path: /a, attach_mode: READ_ONLY}]}",
        ("/a", "v", None, True, True),
    ),
}


@pytest.mark.parametrize(("text", "expected"), MOUNTS.values(), ids=list(MOUNTS))
def test_each_way_of_asking_gives_a_mount(text, expected):
    [mount] = volume_mounts.mounts_of(task_of(text))
    size = mount.terms and mount.terms.size
    assert (mount.path, mount.name, size, mount.lasts, mount.read_only) == expected


MISTAKES = {
    "volumes: {/etc: v}": "would hide what the node needs",
    "volumes: {/a/../etc: v}": "is no path to mount a volume at",
    "volumes: {/a: 'no good'}": "names no volume",
    "volumes: {/a: v}\nfile_mounts: {/a: b}": "both a volume and something else",
    "volumes: {/a: {name: v, mode: ro}}\nfile_mounts: {/a/b: c}": "which is read-only",
    "volumes: {~/sky_workdir: v}\nworkdir: .": "where a volume is mounted",
    "volumes: {/a: v, /a-b: w, /a/b: {size: 1}}": "/a/b is inside the one at /a",
    "file_mounts: {/a: {store: volume, name: v, source: b}}": "takes no source",
    "file_mounts: {/a: {store: volume, persistent: true, config: {disk_size: 1}}}": "needs a name",
    "resources: {volumes: [{path: /a, storage_type: instance}]}": "instance storage",
    "resources: {any_of: [{volumes: [{name: v, path: /a}]}, {cpus: 2}]}": "differs between",
    "volumes: " + str({f"/v{n}": "v" for n in range(17)}): "the limit is 16",
}


@pytest.mark.parametrize(("text", "cause"), MISTAKES.items(), ids=list(MISTAKES.values()))
def test_a_mount_that_cannot_work_is_refused(text, cause):
    assert cause in refusal(volume_mounts.mounts_of, task_of(text))


def pinned(text):
    volumes = [
        record(found=THERE, access_mode="ReadWriteOnce"),
        record("far", "gcp/us-central1", found=THERE),
        record("lost", found=THERE, is_missing=True),
    ]
    known = {each.name: rules.public(each, [], 1) for each in volumes}
    return pinning.pinned(submissions.demand_of(task_of(text), None), known)


def test_only_alternatives_at_the_volumes_place_are_left_and_they_are_narrowed_to_it():
    choices = "[{infra: gcp}, {infra: aws/us-west-2}, {infra: aws, cpus: 2}, {use_spot: true}]"
    demand = pinned(f"volumes: {{/a: {{name: v, size: 9}}}}\nresources: {{ordered: {choices}}}")
    assert [(each.cloud, each.zone, bool(each.use_spot)) for each in demand.resources] == [
        ("aws", "us-east-1a", False),
        ("aws", "us-east-1a", True),
    ]
    assert pinning.to_make(demand.volumes) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("volumes: {/a: absent}", "no volume named absent"),
        ("volumes: {/a: v}\nresources: {infra: gcp}", "the task asks for another place"),
        ("volumes: {/a: v, /b: far}", "and volume far is on gcp/us-central1"),
        ("volumes: {/a: v}\nnum_nodes: 2", "2 nodes cannot share it"),
        ("volumes: {/a: lost}", "its provider has lost it"),
    ],
)
def test_a_task_that_cannot_have_its_volumes_is_told_why(text, cause):
    assert cause in refusal(pinned, text)


CALLED = {"called_at": NOW, "settles_at": LATER}
STEPS = {
    "new": (record(), None, Step.CREATE),
    "crashed just after creating": (record(**CALLED), THERE, Step.OBSERVE),
    "deleted behind our back": (record(called_at=NOW, found=THERE), None, Step.OBSERVE),
    "to be adopted, and absent": (record(use_existing=True), None, Step.OBSERVE),
    "unwanted while the listing lags": (record(**CALLED, deleting_since=NOW), None, Step.WAIT),
    "unwanted": (record(**CALLED, deleting_since=NOW), THERE, Step.DELETE),
    "adopted and unwanted": (record(use_existing=True, deleting_since=NOW), THERE, Step.OBSERVE),
}


@pytest.mark.parametrize(("volume", "seen", "step"), STEPS.values(), ids=list(STEPS))
def test_next_step(volume, seen, step):
    assert rules.decide(volume, seen, NOW) is step


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.booleans(), st.lists(st.sampled_from(["pass", "crash", "error", "refusal", "delete"])))
def test_whatever_fails_ours_is_not_leaked_and_theirs_is_not_deleted(adopted, happenings):
    volume, exists, now = record(use_existing=adopted), adopted, NOW
    for happening in [*happenings, "delete", *["pass"] * 3]:
        now += timedelta(seconds=20)
        if volume.gone:
            break
        if happening == "delete":
            rules.discard(volume, now)
            continue
        seen = THERE if exists and rules.may_exist(volume) else None
        step = rules.decide(volume, seen, now)
        if step is Step.CREATE:
            volume.called_at, volume.settles_at = now, now + timedelta(seconds=30)
        if happening != "refusal" and step in (Step.CREATE, Step.DELETE):
            exists = step is Step.CREATE
        if happening == "pass":
            rules.observe(volume, step, THERE if exists and rules.may_exist(volume) else None, now)
        elif happening != "crash":
            rules.suffer(volume, (Rejected if happening == "refusal" else ProviderError)("no"), now)
    assert (volume.gone, exists) == (True, adopted)


def test_any_provider_can_name_a_type_and_a_misspelt_one_gets_a_hint():
    kind = VolumeKind(type="acme-disk", access_modes=["ReadWriteOnce"])
    acme = ProviderStatus(name="acme", enabled=True, detail="", abilities=Abilities(volumes=[kind]))

    def choice(written):
        [mount] = task_of(f"volumes: {{/a: {{size: 1GB, type: {written}}}}}").volumes.values()
        terms = VolumeTerms(type=mount.type, size=1)
        order = VolumeOrder(name="v", cloud=None, region=None, zone=None, terms=terms)
        return placing.choose([acme], order)

    assert choice("Acme-Disk") == (acme, kind)
    with pytest.raises(Refusal, match="has type acme-dsk") as refusal:
        choice("acme-dsk")
    assert refusal.value.problem.hint == "Did you mean 'acme-disk'?"
