"""Runs the workers, tells each every order, and replaces one that ends."""

import asyncio
import json
import logging
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

from skybus_serve.proxy.orders import Order, SiteOrder, SiteReport
from skybus_shared.runtime.waiting import woken

log = logging.getLogger(__name__)

_RESTART_SECONDS = 0.2
_EXIT_SECONDS = 2
_LONGEST_REPORT = 2**22


@dataclass(eq=False)
class Hand:
    is_retiring: bool = False
    due: set[str] = field(default_factory=set)  # The services that it has yet to be told of.
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    reports: dict[str, SiteReport] = field(default_factory=dict)


class Crew:
    """The listening sockets stay open here, so callers wait out a worker's restart."""

    def __init__(self, group: asyncio.TaskGroup, hear: Callable[[SiteReport], None]) -> None:
        self._group, self._hear = group, hear
        self._hands: list[Hand] = []
        self._sites: dict[str, tuple[SiteOrder, socket.socket]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def resize(self, size: int) -> None:
        working = [hand for hand in self._hands if not hand.is_retiring]
        for hand in working[size:]:
            hand.is_retiring = True
            hand.woken.set()
        for _ in range(size - len(working)):
            self._hands.append(hand := Hand())
            self._tasks.add(task := self._group.create_task(self._keep(hand)))
            task.add_done_callback(self._tasks.discard)

    async def dismiss(self, *, within: float) -> None:
        self.resize(0)
        if self._tasks and self._sites:
            await asyncio.wait(self._tasks, timeout=within)
        for task in self._tasks:
            task.cancel()

    def order(self, order: SiteOrder, listener: socket.socket) -> None:
        self._sites[order["uid"]] = order, listener
        self._tell(order["uid"])

    def remove(self, uid: str) -> None:
        if self._sites.pop(uid, None):
            self._tell(uid)

    def reports(self, uid: str) -> list[SiteReport | None]:
        """The last from each worker."""
        return [hand.reports.get(uid) for hand in self._hands]

    def _tell(self, uid: str) -> None:
        for hand in self._hands:
            hand.due.add(uid)
            hand.woken.set()

    async def _keep(self, hand: Hand) -> None:
        while not hand.is_retiring:
            hand.due, hand.reports = set(self._sites), {}
            try:
                status: object = await self._run(hand)
            except OSError as error:
                status = error
            if not hand.is_retiring:
                log.warning("A worker of the load balancer ended (%s), and is replaced", status)
                await asyncio.sleep(_RESTART_SECONDS)
        self._hands.remove(hand)

    async def _run(self, hand: Hand) -> int:
        channel, their_channel = socket.socketpair()
        listeners, their_listeners = socket.socketpair()
        with channel, listeners:
            with their_channel, their_listeners:
                theirs = their_channel.fileno(), their_listeners.fileno()
                # With our own -X options, by which a standalone server knows its processes.
                tags = [word for name in sys._xoptions for word in ("-X", name)]
                command = [sys.executable, "-P", *tags, "-m", "skybus_serve.proxy"]
                process = await asyncio.create_subprocess_exec(
                    *command, *map(str, theirs), pass_fds=theirs, stdin=asyncio.subprocess.DEVNULL
                )
            try:
                await self._talk(hand, channel.dup(), listeners)
                with suppress(TimeoutError):  # It has yet to say why it ends.
                    await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        return process.returncode or 0

    async def _talk(self, hand: Hand, channel: socket.socket, listeners: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=channel, limit=_LONGEST_REPORT)
        listeners.setblocking(False)
        with closing(writer), suppress(ConnectionError):
            telling = asyncio.create_task(self._send_orders(hand, writer, listeners))
            telling.add_done_callback(lambda _: writer.close())  # Else it would serve old routes.
            try:
                while (line := await reader.readline()).endswith(b"\n"):
                    report: SiteReport = json.loads(line)
                    if report["uid"] in self._sites:
                        hand.reports[report["uid"]] = report
                        self._hear(report)
            finally:
                telling.cancel()

    async def _send_orders(
        self, hand: Hand, writer: asyncio.StreamWriter, listeners: socket.socket
    ) -> None:
        sockets: dict[str, int] = {}

        def send(order: Order) -> None:
            writer.write(json.dumps(order).encode() + b"\n")

        with suppress(ConnectionError):
            while True:
                if hand.is_retiring:
                    send({"retire": True})
                while hand.due:
                    uid = hand.due.pop()
                    if uid not in self._sites:
                        sockets.pop(uid, None)
                        hand.reports.pop(uid, None)
                        send({"remove": uid})
                        continue
                    order, listener = self._sites[uid]
                    try:
                        if sockets.get(uid) != order["socket"]:
                            socket.send_fds(listeners, [b"."], [listener.fileno()])
                    except BlockingIOError:
                        hand.due.add(uid)
                        await asyncio.sleep(0.01)
                    else:
                        sockets[uid] = order["socket"]
                        send({"site": order})
                await woken(hand.woken, None)
