"""The lines that a node runs against its metadata service and Resource Manager, on a real host."""

import shlex
import time
from datetime import UTC, datetime

import pytest

from tests.infra.clouds.gpu.azure.volume_steps import delete, placed, settled_mount_of


@pytest.fixture
def doubles(hosted):
    return hosted


async def test_a_spot_node_has_its_volume_hears_its_notice_and_deletes_itself(cloud, driver):
    mount = await settled_mount_of(driver, await placed(driver))
    [node] = await driver.launch(machine={"use_spot": True}, volumes=[mount])
    cloud.settle()
    found = await driver.provider.find(node)
    host, moment = cloud.by_name[found.id].host, datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC)
    paths = " ".join(driver.provider.attachment(mount, 0).devices)
    assert host.run(f"for path in {paths}; do [ ! -b $path ] || echo found; done") == "found\n"

    cloud.schedule(found.id, "Freeze", datetime(2030, 1, 1, tzinfo=UTC))
    assert host.run(found.notice_probe) == ""
    cloud.schedule(found.id, "Preempt", moment)
    assert int(host.run(found.notice_probe)) == moment.timestamp()
    cloud.by_name[found.id].events.clear()
    cloud.schedule(found.id, "Preempt", None)
    before = int(time.time())
    assert before <= int(host.run(found.notice_probe)) <= time.time()

    ending = f"{shlex.join(found.halt_command)} 2>&1; echo status $?"
    role, cloud.node_allowed = cloud.node_allowed, set()
    assert host.run(ending).endswith("403\nstatus 22\n"), "so that the agent tries again"
    cloud.node_allowed = role
    assert host.run(ending) == "status 0\n"
    cloud.settle()
    assert not cloud.machines()
    assert [disk["name"] for disk in cloud.all("disks")] == [mount.found.id]
    await delete(driver, mount)
