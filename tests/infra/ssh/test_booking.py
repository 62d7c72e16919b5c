"""Each GPU of a pool goes to one node at a time."""

import asyncio

import pytest

from skybus import SkybusError, Task
from skybus_provisioner.providers.contract import Bench
from skybus_provisioner.providers.protocol import Rejected, Throttled
from skybus_provisioner.providers.ssh import SshProvider
from tests.infra.scenarios import builder, output_of, refusal, task
from tests.infra.ssh.pool import MACHINE


def test_gpus_are_shared_out_once_and_come_back(bus, bed):
    text = task(bed, "echo $(hostname) $CUDA_VISIBLE_DEVICES", resources={"gpus": "H100:1"})
    requests = [bus.client.launch(Task.from_yaml(text), f"c{n}", wait=False) for n in range(4)]
    got = [output_of(bus, bus.client.wait(request).job) for request in requests]
    assert sorted(got) == ["host1 0\n", "host1 1\n", "host2 0\n", "host2 1\n"]
    assert "there is room now for 0 of the 1 nodes" in refusal(bus, text)
    bus.client.stop("c2")
    assert output_of(bus, bus.launch("next", text)) == got[2]
    with pytest.raises(SkybusError, match="0 of 2 H100 free"):
        bus.client.start("c2")
    bus.client.down("next")
    assert bus.client.start("c2").cluster.status == "UP"


def test_two_installations_never_book_one_gpu(bed, tmp_path):
    build = builder(SshProvider, tmp_path, bed.settings([{"host": "host3", "gpus": {"L4": 2}}]))
    bench = Bench(build, MACHINE.model_copy(update={"cpus": 0.1, "accelerators": {"L4": 1}}))
    requests = [bench.request() for _ in range(6)]

    async def launch(provider, request):
        try:
            await provider.survey([None], is_named=True, afresh=True)
            while True:
                try:
                    return (await provider.start(request)).gpus
                except Throttled:
                    continue
        except Rejected:
            return []
        finally:
            await provider.close()

    async def race():
        return await asyncio.gather(*(launch(build(), request) for request in requests))

    try:
        assert sorted(gpu for gpus in asyncio.run(race()) for gpu in gpus) == ["0", "1"]
    finally:
        for request in requests:
            bench.remove(request)
    bed.assert_clean()


def test_a_container_is_started_again_only_with_the_gpus_that_it_has(bed, tmp_path):
    build = builder(SshProvider, tmp_path, bed.settings([{"host": "host3", "gpus": {"L4": 2}}]))
    boxed = MACHINE.model_copy(update={"accelerators": {"L4": 1}, "image": "any"})
    bench = Bench(build, boxed)
    try:
        first, _ = bench.launch()
        bench.call(lambda provider: provider.stop(first))
        second, taker = bench.launch()
        assert taker.gpus == ["0"]
        with pytest.raises(Rejected, match="its container has GPU 0"):
            bench.call(lambda provider: provider.start(first))
        bench.remove(second)
        assert bench.call(lambda provider: provider.start(first)).gpus == ["0"]
    finally:
        for request in bench.requests:
            bench.remove(request)
