"""A worker's process. It is given a socket for orders and reports, and one for listeners."""

import asyncio
import gc
import json
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from time import monotonic

import uvloop

from skybus_serve.proxy.door import Door
from skybus_serve.proxy.orders import Order, SiteOrder
from skybus_serve.proxy.site import Site

_TICK_SECONDS = 1
_RETIRING_SECONDS = 600
_LONGEST_ORDER = 2**24


class Worker:
    def __init__(self, reports: asyncio.StreamWriter, listeners: socket.socket) -> None:
        self._reports, self._listeners = reports, listeners
        self._doors: dict[str, Door] = {}
        self._removed: list[Site] = []  # Their last answers may still be on the way.
        self._due: set[str] = set()
        self._retired_at: float | None = None

    async def obey(self, orders: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while (line := await orders.readline()).endswith(b"\n"):
                order: Order = json.loads(line)
                if "site" in order:
                    await self._follow(order["site"])
                elif "retire" in order:
                    self.retire()
                elif door := self._doors.pop(order["remove"], None):
                    door.close()
                    door.site.close()
                    self._removed.append(door.site)
        self.retire()  # The next load balancer needs the ports.

    def retire(self) -> None:
        self._retired_at = self._retired_at or monotonic()
        for door in self._doors.values():
            door.close()
            door.site.is_closing = True

    async def tend(self) -> None:
        """Returns once it has retired and its clients have gone."""
        while not self._is_done():
            await asyncio.sleep(_TICK_SECONDS)
            for uid, door in self._doors.items():
                door.site.sweep()
                if door.site.tally.has_news:
                    self._report_soon(uid)
            self._removed = [site for site in self._removed if site.is_in_use]
            for site in self._removed:
                site.sweep()
        self._report()

    def _is_done(self) -> bool:
        if self._retired_at is None:
            return False
        is_late = monotonic() - self._retired_at > _RETIRING_SECONDS
        return is_late or not any(door.site.is_in_use for door in self._doors.values())

    async def _follow(self, order: SiteOrder) -> None:
        uid, listener = order["uid"], None
        door = self._doors.get(uid)
        if door is None or door.site.order["socket"] != order["socket"]:
            listener = socket.socket(fileno=socket.recv_fds(self._listeners, 1, 1)[1][0])
        if door is None:
            door = self._doors[uid] = Door(Site(order, partial(self._report_soon, uid)))
        door.site.follow(order)
        if self._retired_at is None:
            await door.open(listener, order["tls"])
        elif listener:
            listener.close()
        self._report_soon(uid)

    def _report_soon(self, uid: str) -> None:
        if not self._due:
            asyncio.get_running_loop().call_soon(self._report)
        self._due.add(uid)

    def _report(self) -> None:
        due, self._due = self._due, set()
        for door in (self._doors[uid] for uid in due if uid in self._doors):
            if not self._reports.is_closing():
                self._reports.write(json.dumps(door.site.report(door.error)).encode() + b"\n")


async def _run(channel: socket.socket, listeners: socket.socket) -> None:
    orders, reports = await asyncio.open_connection(sock=channel, limit=_LONGEST_ORDER)
    worker = Worker(reports, listeners)
    async with asyncio.TaskGroup() as group:
        obeying = group.create_task(worker.obey(orders))
        await worker.tend()
        obeying.cancel()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The load balancer ends it.
    gc.freeze()
    gc.set_threshold(10_000)
    uvloop.run(_run(*(socket.socket(fileno=int(number)) for number in sys.argv[1:3])))
