"""Hears that a node will end from the node itself, which is where that is announced."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from functools import partial

from skybus_provisioner import failover, lifecycle
from skybus_provisioner.editing import editing
from skybus_provisioner.records import NodeRecord
from skybus_shared.contracts.base import now
from skybus_shared.link.mux import Link, LinkError
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.waiting import through_outages

log = logging.getLogger(__name__)

_AGAIN_SECONDS = 30
_LONGEST_NOTICE = timedelta(days=1)


async def watch(lease: Lease, node: NodeRecord, link: Link) -> None:
    command = node.instance and node.instance.notice_command
    while command and not node.reclaim_at:
        try:
            moment = await _wait_for_notice(link, command)
        except (LinkError, ValueError, OverflowError, OSError) as error:
            log.info("Watching node %s for a notice failed: %.200r", node.id, error)
            await asyncio.sleep(_AGAIN_SECONDS)
        else:
            await through_outages(partial(_record, lease, node, moment))
            return


async def _wait_for_notice(link: Link, command: str) -> datetime:
    with await link.open({"kind": "exec", "command": command}) as channel:
        await channel.receive_json()
        output = b""
        while data := await channel.receive():
            output = (output + data)[-256:]
    moment = datetime.fromtimestamp(float(output.strip().rpartition(b"\n")[2]), UTC)
    return min(max(moment, now()), now() + _LONGEST_NOTICE)


async def _record(lease: Lease, warned: NodeRecord, moment: datetime) -> None:
    async with lease.transaction() as tx, editing(tx, warned.cluster_id) as edit:
        if (node := edit.running_node(warned.id)) and not node.reclaim_at:
            node.reclaim_at = moment
            edit.note(lifecycle.notice_of(node), node)
            if edit.cluster.machine and edit.cluster.machine.use_spot:
                failover.note_preemption(edit, "reclaiming")
            edit.tell_agents()
            edit.wake()
