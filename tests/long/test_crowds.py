"""A server that is kept waiting by many launches and many readers."""

from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psutil

from skybus import Task
from tests.system.deployment import SERVICES
from tests.waiting import until

CROWD = 24  # Four times the connections that a service has to Postgres.


def test_launches_that_hang_and_open_followers_block_nothing_and_take_no_process(bus, jobs):
    def children():
        services = (psutil.Process(bus.processes[name].pid) for name in SERVICES)
        return {child.pid for service in services for child in service.children()}

    def connections():
        port, gateway = urlsplit(bus.url("gateway")).port, bus.processes["gateway"].pid
        found = psutil.Process(gateway).net_connections()
        return sum(each.laddr.port == port and bool(each.raddr) for each in found)

    def creating():
        return sum(each.reason == "starting machines" for each in bus.client.status())

    job = bus.launch("busy", "run: echo on; sleep 1000")
    until(lambda: bus.output(job))
    before, connected = children(), connections()
    bus.configure(sim={"enabled": True, "create_seconds": 3600})
    try:
        for number in range(CROWD // 2):
            bus.client.launch(Task.from_command("ls", infra="sim"), f"slow-{number}", wait=False)
        jobs.launch("resources: {infra: sim}\nrun: ls", num_jobs=CROWD // 2)
        until(lambda: creating() == CROWD)
        with ExitStack() as streams:
            for _ in range(CROWD):
                logs = streams.enter_context(
                    bus.http.stream("GET", "/v1/clusters/busy/jobs/1/logs?follow=true")
                )
                pieces = streams.enter_context(closing(logs.iter_bytes()))
                assert next(pieces) == b"on\n"
            assert connections() >= CROWD
            assert children() == before
            assert creating() == CROWD
            other = bus.submit("busy", "sleep 1000")
            assert bus.client.cancel("busy", [other.id]).jobs[0].status == "CANCELLED"
        until(lambda: connections() <= connected + 2)
    finally:
        jobs.cancel(all=True)
        for number in range(CROWD // 2):
            bus.client.down(f"slow-{number}", wait=False)
        bus.configure(sim={"enabled": True})
        bus.kill("provisioner")  # Nothing else ends its calls.
        bus.start("provisioner")
        bus.client.down("busy")
