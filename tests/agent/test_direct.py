"""Files straight between a real agent and a bucket, which is moto, when things go wrong.

The provisioner's half is its own code. `tests/long/test_direct.py` has a real S3 server.
"""

import random
import ssl
import sys
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs

import pytest
import trustme

from skybus_provisioner.links import transfers
from skybus_provisioner.links.parts import PART_BYTES, Parts, reply
from skybus_shared import manifest
from skybus_shared.home import Home
from skybus_shared.runtime.objects import open_store, upload_key
from skybus_shared.runtime.objects.multipart import Multipart
from skybus_shared.runtime.settings import Settings
from tests.agent.pythons import pythons
from tests.agent.stand_in import keeping
from tests.buckets import bucket_server
from tests.waiting import LIMIT_SECONDS, eventually

STORE = "SKYBUS_OBJECT_STORE"
LARGE = random.Random(1).randbytes(PART_BYTES + 1000)  # Two parts, and two ranges.
MEDIUM = LARGE[:1_100_000]
SAVE = 'cp model "$SKYBUS_CHECKPOINT_DIR"'
FALLBACK = "skybus: files go through the server, which is slower. This node cannot use"


class Served:
    """Gives the stand-in an object store, which its node reaches through `front`."""

    def __init__(self, node, environ, front):
        self.node, self.front = node, front
        self.objects = open_store(Settings(Home("/nowhere"), "only", environ))
        self.by_link = []  # The sizes of the saved files that came that way.
        node._blobs, node._save = self._blobs, self._save

    async def files(self, **contents):
        step = self.node.files("~/sky_workdir", contents)
        await self.objects.put({upload_key("w", d): data for d, data in self.node.blobs.items()})
        return step

    async def saved(self):
        return [await self.objects.read(key) for key in await self.objects.under("save")]

    async def unfinished(self):
        async with Multipart(self.objects.direct) as multipart:
            return await multipart.unfinished("")

    async def _blobs(self, channel):
        with channel:
            await transfers.send_blobs(channel, self.objects, "w", self._forget)

    async def _forget(self, workspace, digests):
        self.forgotten = digests

    async def _save(self, channel):
        async def take(size):
            data = bytearray()
            while len(data) < size:
                data += await channel.receive(size - len(data))
            return bytes(data)

        async def may_write():
            pass

        with channel:
            entries = manifest.decode((await take(channel.header["manifest_bytes"])).splitlines())
            sizes = {each.digest: each.size for each in entries}
            async with Parts(channel, self.objects, "checkpoint", "save/", may_write) as parts:
                for digest, size in (await parts.take(sizes, is_wanted=True)).items():
                    await self.objects.put({f"save/{digest}": await take(size)})
                    self.by_link.append(size)
            await reply(channel, {"lacking": []})


@pytest.fixture(scope="module")
def buckets():
    with bucket_server() as server:
        yield server


@contextmanager
def serving(node, buckets, tls=None, **settings):
    with bucket_server(tls) as front:  # All of moto's servers in a process have the same buckets.
        settings = {"NODE_ENDPOINT": front.url, **settings}
        environ = buckets.settings() | {f"{STORE}_{name}": settings[name] for name in settings}
        yield Served(node, environ, front)


@pytest.fixture
def served(node, buckets):
    with serving(node, buckets) as served:
        yield served


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


async def test_the_oldest_python_goes_direct_over_tls(node, buckets, tls, tmp_path):
    older = {version: path for version, path in pythons().items() if version >= (3, 8)}
    node.python = older[min(older)] if older else sys.executable
    with serving(node, buckets, tls, CA_FILE=str(tmp_path / "ca.pem")) as served:
        files = await served.files(model=LARGE, twin=LARGE, empty=b"", note=b"hello")
        script = 'cmp model twin && cp model note "$SKYBUS_CHECKPOINT_DIR"'
        fetched, saved = (await node.output_of(files, script, keeping=keeping())).splitlines()
    assert fetched == "skybus: fetched 8.4 MB of ~/sky_workdir straight from the object store"
    assert saved.endswith("checkpoint: 2 files, 8.4 MB (8.4 MB straight to the object store)")
    assert sorted(await served.saved(), key=len) == [b"hello", LARGE]
    assert (served.by_link, await served.unfinished()) == ([5], [])
    kept = [path.read_bytes() for path in node.state.rglob("*") if path.is_file()]
    assert not any(b"X-Amz-Signature" in content for content in kept)


async def test_an_unknown_authority_is_not_trusted(node, buckets, tls):
    with serving(node, buckets, tls) as served:
        output = await node.output_of(await served.files(model=MEDIUM), "true")
    assert output.startswith(FALLBACK)
    assert "its certificate is not trusted" in output
    assert not served.front.heard


async def test_a_node_that_cannot_reach_the_bucket_says_so_once_in_each_job(node, buckets, port):
    with serving(node, buckets, NODE_ENDPOINT=f"http://127.0.0.1:{port}") as served:
        said = f"{FALLBACK} the object store at http://127.0.0.1:{port}: Connection refused.\n"
        for model in MEDIUM, MEDIUM[1:]:
            files = await served.files(model=model)
            assert await node.output_of(files, SAVE, keeping=keeping()) == said
            assert model in await served.saved()


async def test_it_can_be_turned_off(node, buckets):
    with serving(node, buckets, DIRECT="false") as served:
        assert not await node.output_of(await served.files(model=MEDIUM), SAVE, keeping=keeping())
    assert (await served.saved(), served.front.heard) == ([MEDIUM], {})


async def test_an_expired_url_is_renewed(node, served, monkeypatch):
    lifetimes, sign = iter([1]), served.objects.direct.urls_to_read

    async def first_one_short(keys):
        seconds = next(lifetimes, 900)
        return [url.replace("Expires=900", f"Expires={seconds}") for url in await sign(keys)]

    def expired(environ):
        return "Expires=1&" in environ["QUERY_STRING"] and ("403 Forbidden", "AccessDenied")

    monkeypatch.setattr(served.objects.direct, "urls_to_read", first_one_short)
    served.front.fault_for = expired
    output = await node.output_of(await served.files(model=MEDIUM), "true")
    assert output == "skybus: fetched 1.1 MB of ~/sky_workdir straight from the object store\n"
    assert served.front.refused == 1


@pytest.mark.parametrize("fault", ["damaged", "missing"])
async def test_a_bad_object_runs_nothing_and_is_not_blamed_on_the_bucket(node, served, fault):
    files = await served.files(model=MEDIUM)
    key = upload_key("w", node.store(MEDIUM))
    await served.objects.put({key: MEDIUM[::-1]})
    await served.objects.delete_all([key] * (fault == "missing"))
    result = await node.run(files, "echo ran")
    assert result.reason.startswith(f"the server's copy of model is {fault}. ")
    assert (served.forgotten, FALLBACK in result.text) == ([node.store(MEDIUM)], False)
    assert "ran\n" not in result.text
    assert not (node.workdir / "model").exists()


async def test_a_save_that_the_bucket_refuses_goes_by_link_and_leaves_no_parts(node, served):
    served.front.fault = "403 Forbidden", "AccessDenied"
    (node.home / "model").write_bytes(MEDIUM)
    output = await node.output_of(f"cd; {SAVE}", keeping=keeping())
    said = f"{FALLBACK} the object store at {served.front.url}: it answers 403 AccessDenied.\n"
    assert (output, await served.saved(), await served.unfinished()) == (said, [MEDIUM], [])


async def test_a_save_goes_on_from_its_parts_after_the_link_breaks(node, served):
    sent, is_cut = [], threading.Event()

    def hold_the_second_part(environ):
        sent.extend(number := parse_qs(environ["QUERY_STRING"]).get("partNumber", []))
        if number == ["2"] and not is_cut.is_set():
            is_cut.wait(LIMIT_SECONDS)
            return "500 Internal Server Error", "InternalError"
        return None

    async def has_a_part():
        async with Multipart(served.objects.direct) as multipart:
            return any([await multipart.parts(each) for each in await served.unfinished()])

    served.front.fault_for = hold_the_second_part
    (node.home / "model").write_bytes(LARGE)
    attempt = await node.start(f"cd; {SAVE}", keeping=keeping())
    await eventually(lambda: "2" in sent)
    await eventually(has_a_part)
    await node.disconnect()
    is_cut.set()
    await node.connect()
    assert (await node.result(attempt)).report["saves"] == 1
    assert (sent.count("1"), served.by_link, await served.saved()) == (1, [], [LARGE])
