"""How a task's buckets are read, which store they go to, who may use them, and their egress."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_agent import rclone
from skybus_gateway.translation import bucket_uses
from skybus_optimizer import egress
from skybus_provisioner.buckets import filling, rules
from skybus_provisioner.buckets.settings import StorageSettings, StoreEntry
from skybus_shared import manifest, spec
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.buckets import Source, Whereabouts
from skybus_shared.contracts.placement import Demand, Machine, Tariff
from skybus_shared.manifest import Entry
from skybus_shared.spec import Resources, stores
from skybus_shared.spec.errors import Invalid
from skybus_shared.spec.stores import Address

DIGEST = "0" * 64


def task_with(mount, more="", at="/d"):
    return spec.load(f"file_mounts:\n  '{at}': {mount}\n{more}").workload.tasks[0]


def use_of(mount, more="", at="/d"):
    return bucket_uses.uses_of(task_with(mount, more, at), lambda path: DIGEST)[0]


URLS = {
    "s3://b": Address("s3", "b"),
    "gs://b/one/two/": Address("gcs", "b", "one/two"),
    "r2://b/with space": Address("r2", "b", "with space"),
    "cos://eu-de/b/x": Address("ibm", "b", "x", "eu-de"),
    "cw://b": Address("coreweave", "b"),
    "https://team.blob.core.windows.net/c/x": Address("azure", "c", "x", "team"),
    "hf://buckets/me/b/x": Address("hf", "me/b", "x"),
}


@pytest.mark.parametrize(("url", "address"), URLS.items())
def test_a_url_names_a_store_a_bucket_and_a_path(url, address):
    assert stores.address_of(url) == address
    assert stores.address_of(str(address)) == address


@pytest.mark.parametrize("url", ["hf://me/model", "hf://datasets/me/set", "hf://spaces/me/app"])
def test_a_hugging_face_repository_is_not_taken_for_a_bucket(url):
    with pytest.raises(Invalid, match="only buckets"):
        stores.address_of(url)


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(list(URLS)), st.text("ab./?\n\\ -:", max_size=12))
def test_no_url_leads_out_of_its_path(url, rest):
    try:
        address = stores.address_of(url + rest)
    except Invalid:
        return
    assert address.bucket[0].isalnum()
    assert address.path.isprintable()
    assert not address.path or not {"", ".", ".."} & set(address.path.split("/"))


USES = {
    "a bare URL is copied": ("s3://b/x", {"mode": "COPY", "store": None, "read_only": True}),
    "a map is mounted": ("{source: 'gs://b'}", {"mode": "MOUNT", "store": "gcs"}),
    "a URL is never made": ("{source: 's3://b', name: other}", {"is_named": False, "bucket": "b"}),
    "a name may have a path": ("{name: bbb/x/y}", {"is_named": True, "path": "x/y"}),
    "an endpoint of one's own": ("{source: 's3://b', store: S3/Lab}", {"store": "s3/lab"}),
    "a preset is cached": ("{name: bbb, type: dataset_rw}", {"mode": "MOUNT_CACHED"}),
    "and may be read-only": ("{name: bbb, type: DATASET_RO}", {"read_only": True}),
    "unless overridden": (
        "{name: bbb, type: DATASET_RO, config: {mount_cached: {read_only: false}}}",
        {"read_only": False},
    ),
    "a plain read-only mount": (
        "{name: bbb, config: {mount: {read_only: true}}}",
        {"mode": "MOUNT", "read_only": True},
    ),
}


@pytest.mark.parametrize(("mount", "facts"), USES.values(), ids=list(USES))
def test_what_a_mount_means(mount, facts):
    assert use_of(mount).model_dump(include=set(facts)) == facts


def test_a_task_s_options_beat_its_preset():
    options = "{transfers: 3, vfs_write_back: 0s}"
    use = use_of(f"{{name: bbb, type: MODEL_CHECKPOINT_RW, config: {{mount_cached: {options}}}}}")
    assert {"--transfers=3", "--vfs-read-chunk-streams=16", "--vfs-write-back=1ms"} < {*use.flags}


MISTAKES = {
    "https://example.com/data.zip": "is not a bucket's URL",
    "s3://b/../x": "is not a path in a bucket",
    "'s3://b/x?X-Amz-Signature=hunter2'": "cannot have a query",
    "cos://b": "has no region",
    "{name: Upper}": "cannot be a bucket's name",
    "{name: '${UNSET}'}": "has the variable UNSET",
    "{source: 'gs://b', store: s3}": "is not on s3",
    "{name: bbb, source: [a/x, b/x]}": "would both be stored as 'x'",
    "{name: bbb, source: [a, 's3://b']}": "only local paths",
    "{name: bbb}\n  /d/in: {name: ccc}": "would be inside the mount at /d",
    "{name: bbb}\n  /d/in: ./local": "would be inside the mount at /d",
    "{name: bbb, config: {mount_cached: {buffer_size: '1M --rc'}}}": "is not a size",
}


@pytest.mark.parametrize(("mount", "cause"), MISTAKES.items())
def test_a_mistake_is_named(mount, cause):
    with pytest.raises((Refusal, spec.SpecError)) as error:
        use_of(mount)
    assert cause in str(error.value)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("mount", "key"),
    [
        ("{name: bbb, mode: COPY, type: DATASET_RO}", "type"),
        ("{source: 's3://b', persistent: false}", "persistent"),
        ("{name: bbb, config: {disk_size: 10}}", "config.disk_size"),
    ],
)
def test_a_setting_that_does_nothing_is_told(mount, key):
    [warning] = bucket_uses.without_effect(task_with(mount))
    assert warning.startswith(f"file_mounts./d.{key} has no effect")


ON_GCP = "resources: {infra: gcp/europe-west4}"
CHOICES = {
    "as the task says": ("{name: bbb, store: r2}", "", ["gcs"], {}, "r2"),
    "where the name was used before": (
        "{name: bbb}",
        ON_GCP,
        ["r2"],
        {"default_store": "s3"},
        "r2",
    ),
    "the default": ("{name: bbb}", ON_GCP, [], {"default_store": "r2"}, "r2"),
    "beside the task": ("{name: bbb}", ON_GCP, [], {"stores": {"r2": None}}, "gcs"),
    "a listed one, working or not": ("{name: bbb}", "", [], {"stores": {"oci": None}}, "oci"),
    "the first that works": ("{name: bbb}", "", [], {}, "gcs"),
    "s3:// is AWS": ("s3://b", "", ["gcs"], {"default_store": "r2"}, "s3"),
    "or the default endpoint": ("s3://b", "", [], {"default_store": "s3/lab"}, "s3/lab"),
}


@pytest.mark.parametrize(
    ("mount", "more", "known", "section", "store"), CHOICES.values(), ids=list(CHOICES)
)
def test_which_store(mount, more, known, section, store):
    works = {"gcs", "r2"}.__contains__
    assert rules.store_for(use_of(mount, more), known, StorageSettings(**section), works) == store


def test_a_new_bucket_is_made_beside_its_task():
    use, entry = use_of("{name: bbb}", ON_GCP), StoreEntry(region="usual")
    assert [rules.region_for(use, cloud, entry) for cloud in ("gcp", "aws")] == [
        "europe-west4",
        "usual",
    ]


@pytest.mark.parametrize(
    ("address", "is_ours", "is_open"),
    [
        (Address("s3", "theirs"), False, False),
        (Address("s3", "theirs"), True, True),
        (Address("s3", "team-a"), False, True),
        (Address("azure", "team-a", site="usual"), False, True),
        (Address("azure", "team-a", site="another"), False, False),
        (Address("azure", "new", site="another"), True, False),
        (Address("azure", "given", site="another"), False, True),
    ],
)
def test_whose_bucket_on_a_shared_server(address, is_ours, is_open):
    entry = StoreEntry(account="usual", buckets=["team-*", "another/given"])
    assert (rules.why_not_theirs(address, entry, is_ours=is_ours) is None) == is_open


@pytest.mark.parametrize(
    ("cloud", "is_given", "listed", "has_one"),
    [
        ("aws", True, None, True),
        ("aws", False, None, False),
        ("gcp", True, None, False),
        ("aws", True, [], False),
        ("kubernetes", False, ["kubernetes"], True),
    ],
)
def test_which_nodes_bring_their_own_identity(cloud, is_given, listed, has_one):
    machine, entry = Machine(cloud=cloud, cpus=1, memory=1), StoreEntry(node_identity=listed)
    assert rules.has_identity(machine, "aws", entry, is_given=is_given) == has_one


def keys_of(path, *, unpacked):
    listing = manifest.line_of(Entry(path, "file", DIGEST, 1))
    source = Source(manifest=DIGEST, name="src", unpacked=unpacked)
    return [key for key, _ in filling.keyed(source, listing, "sub")]


def test_where_a_source_s_files_go():
    assert keys_of("a", unpacked=True) == ["sub/a"]
    assert keys_of("a", unpacked=False) == ["sub/src/a"]
    assert keys_of(manifest.ROOT, unpacked=True) == ["sub/src"]
    with pytest.raises(Refusal, match="must be UTF-8"):
        keys_of("caf\udce9", unpacked=True)


EAST = Whereabouts(url="s3://b", path="x", cloud="aws", region="east", gigabytes=10)
EGRESS = {
    "in its region": ("aws", "east", {}, 0),
    "in another, on each node": ("aws", "west", {"num_nodes": 3}, 0.6),
    "on another cloud": ("gcp", "east", {}, 1),
    "as much as `inputs` says": ("gcp", "us", {"inputs": {"s3://b/x": 2}}, 0.2),
    "beside another path": ("gcp", "us", {"inputs": {"s3://b/y": 2}}, 1.2),
    "and what it writes, at the sender's price": ("gcp", "us", {"outputs": {"s3://b": 2}}, 2),
    "but not a bucket of a like name": ("aws", "west", {"inputs": {"s3://bb": 2}}, 0.2),
}


@pytest.mark.parametrize(("cloud", "region", "more", "dollars"), EGRESS.values(), ids=list(EGRESS))
def test_egress(cloud, region, more, dollars):
    tariffs = {
        "aws": Tariff(to_internet=0.1, between_regions=0.02),
        "gcp": Tariff(to_internet=0.5, between_regions=0),
    }
    demand = Demand(**{"resources": [Resources()], "num_nodes": 1} | more, whereabouts=[EAST])
    assert egress.price(egress.flows_of(demand), cloud, region, tariffs)[0] == pytest.approx(
        dollars
    )


def test_rclone_s_complaint_is_cut_to_its_cause():
    cause = rclone.cause_in(
        "2030/01/01 00:00:00 NOTICE: Failed to lsf with 2 errors: last error was: error in "
        "ListJSON: GET https://a.example/c?sig=hunter2 AuthorizationPermissionMismatch\n"
    )
    assert cause == "GET https://a.example/c AuthorizationPermissionMismatch"
    assert rclone.is_denial(cause)
    assert not rclone.is_denial("dial tcp 127.0.0.1:40312: connection refused")
