"""Real workers, run by a real Crew on a thread, and a service that is ordered by hand."""

import asyncio
import socket
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count

import psutil

from skybus_serve.balancer.crew import Crew
from tests.balancer.wires import Replica, Wire
from tests.waiting import LIMIT_SECONDS, until

_uids = (f"service-{number}" for number in count())


class Rig:
    def __init__(self, workers):
        self.workers = workers
        self.reports = defaultdict(list)
        self.news = threading.Condition()
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))
        self._thread.start()
        self._started.wait()
        self._bystander = Service(self)

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        async with asyncio.TaskGroup() as group:
            self.crew = Crew(group, self._hear)
            self.crew.resize(1)
            self._started.set()
            await self._stop.wait()
            await self.crew.dismiss(within=0)

    def _hear(self, report):
        with self.news:
            self.reports[report["uid"]].append(report)
            self.news.notify_all()

    def call(self, function, *arguments):
        async def call():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def settle(self):
        """Returns when the worker has handled what had reached it."""
        self._bystander.order()

    def open_files(self):
        return self.workers[-1].num_fds()

    @contextmanager
    def frozen(self):
        """What is done in here reaches the worker all at once."""
        worker = self.workers[-1]
        worker.suspend()
        try:
            until(lambda: worker.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            worker.resume()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._bystander.listener.close()


class Service:
    def __init__(self, rig):
        self.rig, self.uid = rig, next(_uids)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.reports = rig.reports[self.uid]
        self.clients, self.replicas = [], []
        self._order = {
            "uid": self.uid,
            "number": 0,
            "name": "web",
            "socket": 1,
            "tls": None,
            "token_digest": None,
            "policy": "least_load",
            "affinity_header": None,
            "stream_timeout": 600,
            "hold_seconds": 600,
            "max_held": 100,
            "tunnels": {"port": 1, "password": "word"},
            "backends": [],
        }

    @property
    def address(self):
        return self.listener.getsockname()

    def order(self, **changes):
        """Returns a report that was made after the order was followed."""
        number = self._order["number"] + 1
        self._order = {**self._order, **changes, "number": number}
        self.rig.call(self.rig.crew.order, self._order, self.listener)
        return self.reported(lambda report: report["number"] == number)

    def reported(self, condition):
        def find():
            return self.reports and condition(self.reports[-1]) and self.reports[-1]

        with self.rig.news:
            report = self.rig.news.wait_for(find, LIMIT_SECONDS)
        assert report, self.reports[-1:]
        return report

    def replica(self, is_linked=False):
        """One that is not listening, and not yet in the order."""
        self.replicas.append(replica := Replica(len(self.replicas) + 1, is_linked))
        return replica

    def route(self, *replicas, **changes):
        return self.order(backends=[each.order() for each in replicas], **changes)

    def start(self, number, **changes):
        replicas = [self.replica().listen() for _ in range(number)]
        self.route(*replicas, **changes)
        return replicas

    def call(self, data=b"", trust=None):
        sock = socket.create_connection(self.address, LIMIT_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.clients.append(wire := Wire(trust.wrap_socket(sock) if trust else sock))
        return wire.send(data) if data else wire

    def total(self, name):
        self.order()
        values = [report["counts"][name] for report in self.reports]
        return sum(map(Counter, values), Counter()) if name == "answers" else sum(values)

    def troubles(self):
        self.order()
        return {key: why for report in self.reports for key, why in report["troubles"].items()}

    def is_empty(self):
        """A request that was never ended would go on adding to `busy_seconds`."""
        report = self.order() and self.order()
        return not (report["in_flight"] or report["held"] or report["counts"]["busy_seconds"])

    def remove(self):
        self.rig.call(self.rig.crew.remove, self.uid)
        self.rig.settle()
