"""The work that goes on throughout: clusters, managed jobs, a pool and a service."""

import itertools
import random
import threading
import time
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from skybus import ConflictError, Task
from tests.chaos.user import POLL_SECONDS, SCRIPT
from tests.system import serving

_LONG_JOBS = LONG_MANAGED_JOB, _LONG_CLUSTER_JOB = "long-managed", "long-cluster"
_ON_DEMAND = {"infra": "sim", "cpus": "32"}  # Dear enough for a millisecond to show in the bill.
_SPOT = _ON_DEMAND | {"use_spot": True}
_POOL = "resources: {infra: sim, cpus: 32, use_spot: true}\nsetup: echo warm\npool: {workers: 2}"
_FIRST_LINE = SCRIPT.partition("\n\n")[0]


class Work:
    """Each activity is a generator, which yields whenever the server has done something for it."""

    def __init__(self, user, seed):
        self._user, self._client, self._seed = user, user.client, seed
        self.steps = {}  # By activity.
        self.answers = 0
        self._calm = threading.Event()
        self._finish = user.records.with_name("finish")

    def prepare(self):
        self._client.pools.apply(Task.from_yaml(_POOL), "pool")

    def start(self):
        managed, pooled = [self._managed_jobs] * 3, [self._pool_jobs] * 2
        for number, activity in enumerate(
            [self._standing_cluster, self._passing_clusters, self._service, *managed, *pooled]
        ):
            name = f"{activity.__name__.strip('_').replace('_', ' ')} ({number})"
            self.steps[name] = 0
            self._user.in_background(name, partial(self._run, name, activity))
        self._user.in_background("the long managed job", self._long_managed_job)

    def yet_to_begin(self):
        idle = [job for job in _LONG_JOBS if not any(self._user.records.glob(f"{job}*"))]
        return idle + ["the service"] * (not self.answers)

    def wind_down(self):
        """Each activity ends its round, and removes what it has made."""
        self._calm.set()
        self._finish.touch()

    def clear(self):
        self._client.pools.down("pool")

    def _run(self, name, activity):
        for _ in activity(random.Random(f"{self._seed} {name}")):
            self.steps[name] += 1

    def _rounds(self):
        yield 0
        yield from itertools.takewhile(lambda _: not self._calm.is_set(), itertools.count(1))

    def _standing_cluster(self, dice):
        """One job runs on both its nodes from first to last, and others come and go beside it."""
        long = self._launch("standing", num_nodes=2, name=_LONG_CLUSTER_JOB, finish=self._finish)
        for number in self._rounds():
            yield
            size = dice.choice([1, 2])
            if number % 3:
                self._user.await_end(
                    self._exec("standing", beats=dice.randint(1, 12), num_nodes=size)
                )
            else:
                ticket = self._exec("standing", num_nodes=size)
                self._linger(ticket, dice, number)
                self._user.end(
                    ticket, "cancel", partial(self._client.cancel, "standing", [ticket.id])
                )
        self._user.await_end(long)
        self._client.down("standing")

    def _passing_clusters(self, dice):
        for number in self._rounds():
            name, size = f"passing-{number}", dice.choice([1, 2])
            self._user.await_end(self._launch(name, num_nodes=size, beats=dice.randint(1, 8)))
            for how in "stop", "down":
                yield
                ticket = self._exec(name, num_nodes=size)
                self._linger(ticket, dice, number)
                self._user.end(ticket, how, partial(getattr(self._client, how), name))
                yield
                if how == "stop":
                    self._insist(partial(self._client.start, name, retry_until_up=True))

    def _managed_jobs(self, dice):
        for number in self._rounds():
            options = _SPOT | {"num_nodes": dice.choice([1, 1, 2])}
            self._one_managed("managed", self._client.jobs.launch, dice, number, **options)
            yield

    def _pool_jobs(self, dice):
        for number in self._rounds():
            self._one_managed("pool", partial(self._client.jobs.launch, pool="pool"), dice, number)
            yield

    def _one_managed(self, kind, send, dice, number, **options):
        if number % 4 == 1:
            ticket = self._user.submit(kind, send, **options)
            self._linger(ticket, dice, number)
            self._user.end(ticket, "cancel", partial(self._client.jobs.cancel, ticket.id))
        else:
            self._user.await_end(
                self._user.submit(kind, send, beats=dice.randint(1, 20), **options)
            )

    def _long_managed_job(self):
        """Another takes its place if a full disk fails it."""
        for number in self._rounds():
            options = _SPOT | {"name": f"{LONG_MANAGED_JOB}-{number}", "num_nodes": 2}
            launch = self._client.jobs.launch
            self._user.await_end(
                self._user.submit("managed", launch, finish=self._finish, **options)
            )

    def _service(self, _):
        """It grows and shrinks. Each round waits for an answer from every replica."""
        run = f"JOB=replica-$SKYPILOT_SERVE_REPLICA_ID\n{_FIRST_LINE}\n{serving.SERVE}"
        text = serving.task(run=run, envs=self._user.variables(""), resources=_SPOT)
        address = urlsplit(
            self._client.serve.up(Task.from_yaml(text), "web").service.endpoint
        ).netloc
        for number in self._rounds():
            size, heard = 1 + number % 2, set()
            self._client.serve.scale("web", size)
            while len(heard) < size:
                time.sleep(POLL_SECONDS / 2)
                heard |= self._ask(address)
            yield
            while not self._calm.wait(POLL_SECONDS / 2) and self.answers % 20:
                self._ask(address)
        self._client.serve.down("web")

    def _ask(self, address):
        """Who has answered, as a set. Any call may meet a fault."""
        connection = HTTPConnection(address, timeout=10)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", "/")
            if (response := connection.getresponse()).status == 200:
                body = response.read()
                self.answers += 1
                return {body}
        return set()

    def _launch(self, cluster, **options):
        send = partial(self._client.launch, cluster=cluster, retry_until_up=True)
        return self._accepted(send, **_ON_DEMAND, **options)

    def _exec(self, cluster, **options):
        return self._accepted(partial(self._client.exec, cluster=cluster), **options)

    def _accepted(self, send, **options):
        while not (ticket := self._user.submit("cluster", send, **options)):
            time.sleep(POLL_SECONDS)
        return ticket

    def _linger(self, ticket, dice, number):
        """Most jobs are ended while they run, and the rest on their way there."""
        if dice.random() < 0.7 or number < 2:
            self._user.await_start(ticket)
        time.sleep(dice.uniform(0, 1.5))

    @staticmethod
    def _insist(call):
        while True:
            with suppress(ConflictError):  # A node cannot be reached just now.
                return call()
            time.sleep(POLL_SECONDS)
