"""Waiting on the provisioner's sweeps."""

import re

import httpx

from tests.waiting import until


def wait_for_a_sweep(bus, result="done"):
    """A whole one, that begins after this call."""

    def count():
        text = httpx.get(f"{bus.url('provisioner')}/metrics", trust_env=False).text
        found = re.search(rf'skybus_sweeps_total{{cloud="sim",result="{result}"}} (\S+)', text)
        return float(found[1]) if found else 0

    before = count()
    until(lambda: count() >= before + 2)
