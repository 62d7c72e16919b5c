"""One contract for every store's adapter, with the real rclone using what each grants."""

import json
import random
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from skybus_provisioner.buckets.stores.protocol import Found, StoreRefused
from tests.seaweed import KEY, ROLE, SECRET, program, seaweed
from tests.stores import azurite
from tests.stores.aws import aws_server
from tests.stores.gcs import gcs_server
from tests.stores.loopback import only_loopback
from tests.stores.node import node_in
from tests.stores.opened import Trickle, filled, keys, new_name, opened

__all__ = ["only_loopback"]

FILES = {"data/a": b"a", "data/sub/b": b"b", "data-2/c": b"c", "top": b"top"}
ODD = ["a b+c", "100%25", "what?#&=", "é漢😀", 'it\'s "<so>"', "*$[x]", ".hidden", "d/e/f"]


@pytest.fixture(scope="module")
def servers(server_folder):
    """SeaweedFS and Azurite are slow to start, so they do that while the doubles are tested."""
    users = {"reader": ["Read", "List"], "anonymous": ["Read:public", "List:public"]}
    starting = {
        "s3": seaweed(server_folder("s3"), sts=True, users=users),
        "gcs": gcs_server(server_folder("gcs")),
        "aws": aws_server(),
        "azure": azurite.azurite(server_folder("azure")),
    }
    program("rclone")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        yield {kind: pool.submit(stack.enter_context, each) for kind, each in starting.items()}


@pytest.fixture(scope="module")
def bed(request, servers):
    kind = request.param
    server = servers[kind].result()
    name, environ, settings = {
        "gcs": lambda: ("gcs", {}, server.settings),
        "aws": lambda: ("s3", keys("s3"), server.settings),
        "s3": lambda: ("s3/weed", keys("s3/weed", KEY, SECRET), {"endpoint": server.url}),
        "azure": lambda: ("azure", server.environ, {}),
    }[kind]()

    def reopened(environ=environ, **more):
        return opened(name, environ, **settings | more)

    store = reopened()
    return SimpleNamespace(kind=kind, server=server, store=store, reopened=reopened)


@pytest.fixture
def node(bed, tmp_path):
    with node_in(tmp_path / "node", getattr(bed.server, "authority", None)) as node:
        yield node


def on(*kinds):
    return pytest.mark.parametrize("bed", kinds, indirect=True)


everywhere = on("gcs", "aws", "s3", "azure")
with_rights = on("gcs", "s3", "azure")  # moto checks none.


def listed(store, bucket, prefix=""):
    return [each.key for each in store.objects(bucket, prefix) if not each.key.endswith("/")]


@everywhere
def test_a_bucket_is_made_once_and_deleted_with_all_in_it(bed):
    store, bucket = bed.store, new_name()
    assert store.why_unusable() is None
    assert store.find(bucket) is None
    made = store.create(bucket, "first")
    assert made.mark == "first"
    for key, content in FILES.items():
        store.put(bucket, key, Trickle(content), len(content))

    with pytest.raises(StoreRefused, match="already has a bucket"):
        store.create(bucket, "second")
    assert store.find(bucket) == made
    assert sorted(listed(store, bucket, "data/")) == ["data/a", "data/sub/b"]

    store.delete(bucket)
    store.delete(bucket)
    assert store.find(bucket) is None
    assert store.create(bucket, "third").mark == "third"
    assert listed(store, bucket) == []


@everywhere
def test_odd_names_reach_a_node_as_they_were_put(bed, node, tmp_path):
    store, bucket = bed.store, filled(bed.store, {})
    files = {name: name.encode() for name in ODD} | {"empty": b""}
    put = {
        (key, len(it), store.put(bucket, key, Trickle(it), len(it))) for key, it in files.items()
    }
    assert {each for each in store.objects(bucket, "") if not each.key.endswith("/")} == put

    node.give(store.grant(bucket, "", read_only=True))
    node.run("copy", f"store:{bucket.name}", copy := tmp_path / "copy")
    paths = [path for path in copy.rglob("*") if path.is_file()]
    assert {str(path.relative_to(copy)): path.read_bytes() for path in paths} == files

    assert ("empty", 1, store.put(bucket, "empty", Trickle(b"x"), 1)) in store.objects(bucket, "e")
    assert put.isdisjoint(store.objects(bucket, "empty"))
    store.delete(bucket)
    assert store.find(bucket) is None


@everywhere
def test_a_large_object_goes_in_parts_and_a_cut_one_changes_nothing(bed, node):
    store, bucket = bed.store, filled(bed.store, {})
    content = random.Random(1).randbytes(17 * 2**20 + 1)
    stamp = store.put(bucket, "large", Trickle(content), len(content))
    for size in (10, len(content)):
        with pytest.raises(StoreRefused, match=f"ended after {size - 1} of its {size} bytes"):
            store.put(bucket, "large", Trickle(bytes(size - 1)), size)

    assert list(store.objects(bucket, "")) == [("large", len(content), stamp)]
    node.give(store.grant(bucket, "", read_only=True))
    assert node.run("cat", f"store:{bucket.name}/large") == content


@with_rights
def test_a_read_only_grant_neither_writes_nor_reads_another_bucket(bed, node):
    bucket, other = filled(bed.store, FILES), filled(bed.store, {"top": b"theirs"})
    access = bed.store.grant(bucket, "", read_only=True)
    hours = {"gcs": 1, "s3": 12, "azure": 7 * 24}[bed.kind]
    assert access.kind == "temporary"
    assert access.expires_at.timestamp() == pytest.approx(time.time() + hours * 3600, abs=400)
    assert not any(secret in str(access.remote) for secret in (SECRET, azurite.KEY, "PRIVATE"))

    node.give(access)
    assert node.run("cat", f"store:{bucket.name}/top") == b"top"
    assert node.is_denied("rcat", f"store:{bucket.name}/new", content=b"x")
    assert node.is_denied("deletefile", f"store:{bucket.name}/top")
    # rclone itself would refuse a SAS that names another container.
    moved = {
        key: value.replace(f"/{bucket.name}?", f"/{other.name}?")
        for key, value in access.remote.items()
    }
    node.give(replace(access, remote=moved))
    assert node.is_denied("cat", f"store:{other.name}/top")
    assert sorted(listed(bed.store, bucket)) == sorted(FILES)


@on("gcs", "s3")
def test_a_grant_stays_in_its_path(bed, node, tmp_path):
    bucket = filled(bed.store, FILES)
    root = f"store:{bucket.name}"
    node.give(access := bed.store.grant(bucket, "data", read_only=False))
    assert access.kind == "temporary"
    assert node.run("cat", f"{root}/data/sub") == b"b"
    assert node.is_denied("lsf", root)
    assert node.is_denied("cat", f"{root}/top")
    assert node.is_denied("cat", f"{root}/data-2/c")
    assert node.is_denied("rcat", f"{root}/data-2/new", content=b"x")

    node.give(bed.store.grant(bucket, "data/a", read_only=True))
    node.run("copyto", f"{root}/data/a", tmp_path / "one")
    assert (tmp_path / "one").read_bytes() == b"a"
    assert node.is_denied("cat", f"{root}/data/sub/b")


@everywhere
def test_a_file_system_works_in_a_new_path_and_keeps_empty_folders(bed, node):
    bucket = filled(bed.store, {})
    node.give(bed.store.grant(bucket, "runs/é 1", read_only=False))
    with node.file_system(f"{bucket.name}/runs/é 1") as files:
        files.request("MKCOL", "/empty").raise_for_status()
        for name in ("/draft", "/scrap"):
            files.put(name, content=b"weights").raise_for_status()
        files.request("MOVE", "/draft", headers={"Destination": "/final"}).raise_for_status()
        files.delete("/scrap").raise_for_status()
        assert files.get("/final").content == b"weights"
    assert node.run("lsf", f"store:{bucket.name}/runs/é 1").split() == [b"empty/", b"final"]


@with_rights
def test_a_running_rclone_takes_up_a_renewal_where_that_is_promised(bed, node):
    """The second grant may write, which shows which of the two is in use."""
    bucket = filled(bed.store, FILES)
    first, second = (bed.store.grant(bucket, "", read_only=only) for only in (True, False))
    ended, remote = datetime.now(UTC), dict(first.remote)
    if "token" in remote:
        remote["token"] = json.dumps(json.loads(remote["token"]) | {"expiry": ended.isoformat()})
    node.give(replace(first, remote=remote, expires_at=ended))
    with node.file_system(bucket.name) as files:
        assert files.put("/early", content=b"x").is_error
        node.give(second)
        assert files.put("/new", content=b"x").is_success == first.renews
    assert ("new" in listed(bed.store, bucket)) == first.renews


@everywhere
def test_lasting_keys_go_to_a_node_when_the_settings_say_so(bed, node):
    bucket = filled(bed.store, FILES)
    access = bed.reopened(temporary_credentials=False).grant(bucket, "data", read_only=True)
    assert (access.kind, access.expires_at) == ("keys", None)
    node.give(access)
    assert node.run("cat", f"store:{bucket.name}/top") == b"top"


@with_rights
def test_a_public_bucket_needs_no_credentials(bed, node):
    bucket = new_name()._replace(name="public")
    bed.store.create(bucket, "mark")
    bed.store.put(bucket, "data/a", Trickle(b"a"), 1)
    settings = {}
    if bed.kind == "gcs":
        bed.server.public.add("public")
        settings = {"credentials_file": None}
    if bed.kind == "azure":
        bed.server.container("public").set_container_access_policy({}, "container")
        settings = {"account": azurite.ACCOUNT, "endpoint": bed.server.url}
    stranger = bed.reopened(getattr(bed.server, "trust", {}), **settings)

    assert "no credentials" in str(stranger.why_unusable())
    assert stranger.find(bucket) == Found(None, None)
    assert listed(stranger, bucket) == ["data/a"]
    node.give(access := stranger.grant(bucket, "data", read_only=True))
    assert access.kind == "anonymous"
    assert node.run("cat", "store:public/data") == b"a"
    with pytest.raises(StoreRefused, match="no credentials"):
        stranger.grant(bucket, "", read_only=False)
    with pytest.raises(StoreRefused, match="no credentials"):
        stranger.find(filled(bed.store, {}))
    assert bed.store.grant(bucket, "data", read_only=False).kind != "anonymous"


@on("s3")
class TestSeaweed:
    def test_a_role_is_narrowed_too(self, bed, node):
        bucket = filled(bed.store, FILES)
        access = bed.reopened(role=ROLE, lifetime_seconds=900).grant(bucket, "data", read_only=True)
        assert access.expires_at.timestamp() == pytest.approx(time.time() + 900, abs=120)
        node.give(access)
        assert node.run("cat", f"store:{bucket.name}/data/a") == b"a"
        assert node.is_denied("cat", f"store:{bucket.name}/top")

    def test_a_path_of_wildcards_earns_nothing(self, bed):
        with pytest.raises(StoreRefused, match=r"cannot read \w+/\*"):
            bed.store.grant(filled(bed.store, FILES), "*", read_only=False)

    def test_keys_that_only_read_find_a_bucket_and_cannot_delete_it(self, bed):
        bucket, reader = filled(bed.store, FILES), bed.reopened(keys("s3/weed", "reader", SECRET))
        assert reader.find(bucket) is not None
        with pytest.raises(StoreRefused, match="AccessDenied"):
            reader.delete(bucket)
        assert sorted(listed(reader, bucket)) == sorted(FILES)

    def test_wrong_keys_are_not_taken_for_a_missing_bucket(self, bed):
        with pytest.raises(StoreRefused, match="SignatureDoesNotMatch") as refusal:
            bed.reopened(keys("s3/weed", KEY, "wrong")).find(new_name())
        assert "wrong or have expired" in refusal.value.hint

    def test_versions_and_unfinished_uploads_go_with_the_bucket(self, bed):
        bucket, s3 = filled(bed.store, {}), bed.server.s3
        s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
        for content in (b"1", b"2"):
            bed.store.put(bucket, "a", Trickle(content), 1)
        s3.delete_object(Bucket=bucket.name, Key="a")
        s3.create_multipart_upload(Bucket=bucket.name, Key="half")
        bed.store.delete(bucket)
        assert bucket.name not in bed.server.names()

    def test_memory_does_not_grow_with_an_object(self, bed):
        bucket, size = filled(bed.store, {}), 200 * 2**20
        tracemalloc.start()
        try:
            bed.store.put(bucket, "huge", SimpleNamespace(read=bytes), size)
            assert tracemalloc.get_traced_memory()[1] < size / 2
        finally:
            tracemalloc.stop()
        assert [each.size for each in bed.store.objects(bucket, "")] == [size]
        bed.store.delete(bucket)


@on("azure")
class TestAzurite:
    def test_a_sas_is_not_called_narrowed_to_a_path(self, bed):
        bucket = filled(bed.store, FILES)
        assert bed.store.grant(bucket, "data", read_only=True).kind == "keys"
        with pytest.raises(StoreRefused, match="whole container"):
            bed.reopened(temporary_credentials=True).grant(bucket, "data", read_only=True)

    def test_az_login_delegates_without_a_key(self, bed, node, tmp_path):
        said = {"accessToken": azurite.bearer_token(), "expires_on": int(time.time()) + 3600}
        (tmp_path / "az").write_text(f"#!/bin/sh\necho '{json.dumps(said)}'\n")
        (tmp_path / "az").chmod(0o755)
        (tmp_path / "azureProfile.json").write_text("{}")
        environ = bed.server.trust | dict.fromkeys(("PATH", "AZURE_CONFIG_DIR"), str(tmp_path))
        store = bed.reopened(environ, account=azurite.ACCOUNT, endpoint=bed.server.url)

        bucket = filled(store, FILES)
        node.give(access := store.grant(bucket, "", read_only=True))
        assert "skoid=user" in access.remote["sas_url"]
        assert node.run("cat", f"store:{bucket.name}/top") == b"top"
        assert node.is_denied("rcat", f"store:{bucket.name}/new", content=b"x")

        (tmp_path / "az").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "azureProfile.json").write_text('{"subscriptions": []}')
        with pytest.raises(StoreRefused, match="az login"):
            store.find(bucket)

    def test_an_application_signs_in_with_a_secret_or_a_federated_token(self, bed, tmp_path):
        bucket, server = filled(bed.store, {}), bed.server
        (token := tmp_path / "token").write_text("the-proof")
        with azurite.entra(server.authority, "the-proof") as application:

            def grant(**proof):
                environ = server.trust | application | proof
                store = bed.reopened(environ, account=azurite.ACCOUNT, endpoint=server.url)
                return store.grant(bucket, "", read_only=True).remote["sas_url"]

            assert "skoid=user" in grant(AZURE_CLIENT_SECRET="the-proof")
            assert "skoid=user" in grant(AZURE_FEDERATED_TOKEN_FILE=str(token))
            with pytest.raises(StoreRefused, match=r"cannot sign in AADSTS7000215$"):
                grant(AZURE_CLIENT_SECRET="wrong")

    def test_a_name_that_only_azure_refuses_is_explained(self, bed):
        with pytest.raises(StoreRefused, match="InvalidResourceName") as refusal:
            bed.store.create(new_name()._replace(name="with.dot"), "mark")
        assert "lower-case letters" in refusal.value.hint
