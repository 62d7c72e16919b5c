"""Work of every kind, done over and over, that keeps count of itself and of its pauses."""

import itertools
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from skybus import Task
from tests.long.replicated import HOSTS
from tests.system.deployment import TOKEN
from tests.system.managing import Managing
from tests.system.serving import Serving
from tests.waiting import LIMIT_SECONDS, until

COUNTER = """
secrets: {{PASSWORD: not-for-the-log}}
run: |
  echo started >> {folder}/{name}.starts
  line=0
  until [ -e {folder}/finish ]; do echo "line $((++line))"; sleep 0.25; done
  echo "$line" > {folder}/{name}.lines
"""
_REST_SECONDS = 0.2  # Between rounds, which keeps the load bounded.


class SteadyWork:
    """Each activity is a generator, which yields whenever the server has done something for it."""

    def __init__(self, bus, folder, **config):
        self.bus, self.folder, self.serving = bus, folder, Serving(bus)
        self.managing = Managing(bus)
        self._config = {"sim": {"enabled": True}, "serve": {"always_link": True}, **config}
        self.followed = bytearray()
        self.submitted, self.managed, self.told = [], [], []
        self.moments = {}
        self._failures, self._threads = [], []
        self._done = threading.Event()

    def __enter__(self):
        bus = self.bus
        bus.configure(**self._config)
        self.counter = bus.launch("sturdy", self._counter("plain"))
        self.managed_counter = self._launch_managed(bus.client, self._counter("managed"))
        self._port = urlsplit(self.serving.up("web")).port
        self.serving.await_replicas("web", {1: "READY"})
        for activity in (
            self.output,
            self.submissions,
            self.managed_jobs,
            self.requests,
            self.scaling,
            self.reports,
            self.events,
        ):
            self.moments[activity.__name__] = []
            self._threads.append(threading.Thread(target=self._run, args=[activity], daemon=True))
            self._threads[-1].start()
        return self

    def __exit__(self, error, *_):
        self._done.set()
        (self.folder / "finish").touch()
        if not error:
            until(lambda: not any(thread.is_alive() for thread in self._threads))
            assert not self._failures

    def await_progress(self, steps=2):
        """The first step after a kill may have been under way before it."""
        before = {name: len(moments) for name, moments in self.moments.items()}
        for name, moments in self.moments.items():
            with suppress(AssertionError):
                until(lambda: self._failures or len(moments) >= before[name] + steps)  # noqa: B023
            assert not self._failures
            assert len(moments) >= before[name] + steps, f"{name} has stopped"

    def longest_pauses(self, since):
        """By activity, in seconds."""
        found = {}
        for name, moments in self.moments.items():
            later = [since, *(moment for moment in moments if moment > since)]
            found[name] = max(b - a for a, b in itertools.pairwise(later))
        return found

    def output(self, client):
        for chunk in client.logs("sturdy", self.counter.id).chunks():
            self.followed += chunk.data
            yield

    def submissions(self, client):
        for number in self._rounds():
            command = f"echo {number} >> {self.folder}/submissions"
            [job] = client.exec(Task.from_command(command), "sturdy").jobs
            self.submitted.append(job.id)
            yield
            b"".join(client.logs("sturdy", job.id))
            yield

    def managed_jobs(self, client):
        for number in self._rounds():
            text = f"resources: {{infra: sim}}\nrun: echo {number} >> {self.folder}/managed"
            self.managed.append(job_id := self._launch_managed(client, text))
            yield
            for _ in client.jobs.watch(job_id):
                yield

    def requests(self, _):
        """As a proxy in front would, it tries the other load balancer when one fails."""
        for host in itertools.cycle(HOSTS.values()):
            if self._done.wait(_REST_SECONDS / 2):
                return
            connection = HTTPConnection(host, self._port, timeout=LIMIT_SECONDS)
            with closing(connection), suppress(ConnectionError, HTTPException):
                connection.request("GET", "/")
                if connection.getresponse().status == 200:
                    yield

    def scaling(self, client):
        """A second replica comes and goes, which needs the word of the load balancers."""
        for _ in self._rounds():
            for size in 2, 1:
                client.serve.scale("web", min_replicas=size, max_replicas=size)
                yield
                seen = None
                while seen != ["READY"] * size:
                    time.sleep(_REST_SECONDS)
                    replicas, last = client.serve.get("web").replicas, seen
                    if (seen := [each.status for each in replicas if not each.ended_at]) != last:
                        yield

    def reports(self, client):
        for _ in self._rounds():
            client.alerts.list()
            client.costs.report()
            yield

    def events(self, client):
        """Until the long job has ended."""
        for event in client.events.stream(follow=True, since="1h"):
            self.told.append(event.id)
            if event.type == "skybus.job.succeeded" and event.subject == self.counter.uid:
                return
            yield

    def _run(self, activity):
        client = self.bus.caller("tester", TOKEN).client
        try:
            for _ in activity(client):
                self.moments[activity.__name__].append(time.monotonic())
        except Exception as error:
            self._failures.append((activity.__name__, error))

    def _rounds(self):
        return itertools.takewhile(lambda _: not self._done.wait(_REST_SECONDS), itertools.count())

    def _counter(self, name):
        return COUNTER.format(folder=self.folder, name=name)

    @staticmethod
    def _launch_managed(client, text):
        return client.jobs.launch(Task.from_yaml(text)).managed_job.id
