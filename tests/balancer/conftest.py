import asyncio
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.balancer.rig import Rig, Service
from tests.waiting import until


@pytest.fixture(scope="module")
def stderr(tmp_path_factory):
    path = tmp_path_factory.mktemp("workers") / "stderr"
    with path.open("a") as written, path.open() as read:
        yield written, read


@pytest.fixture(scope="module")
def rig(stderr):
    start, workers = asyncio.create_subprocess_exec, []

    async def start_watched(*command, **options):
        process = await start(*command, **options, stderr=stderr[0])
        workers.append(psutil.Process(process.pid))
        return process

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio, "create_subprocess_exec", start_watched)
        with closing(Rig(workers)) as rig:
            rig.settle()
            yield rig
    assert not [worker for worker in workers if worker.is_running()]


@pytest.fixture
def web(rig, stderr):
    """Once its clients have left, the worker must hold nothing, though the replicas stay."""
    files, service = rig.open_files(), Service(rig)
    service.order()
    yield service
    with ExitStack() as stack:
        for each in service.listener, *service.replicas:
            stack.callback(each.close)
        for client in service.clients:
            client.close()
        try:
            until(service.is_empty)
        finally:
            service.remove()
        until(lambda: rig.open_files() <= files)
    assert stderr[1].read() == ""


@pytest.fixture
def replica(web):
    return web.start(1)[0]


@pytest.fixture
def tunnel(web):
    """A replica behind the tunnels' port. Its connections are made only when the test says."""
    replica = web.replica(is_linked=True).listen()
    web.order(tunnels={"port": replica.port, "password": "word"})
    return replica
