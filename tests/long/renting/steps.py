"""What the tests of renting share."""

from skybus import Task
from tests.waiting import until

ZONES = ("east-a", "east-b", "east-c", "west-a", "west-b", "europe-a")
SOLD_OUT = dict.fromkeys(ZONES, 0)


def sim(bus, **settings):
    bus.configure(sim={"enabled": True, **settings})


def task(command="", **flags):
    return Task.from_command(command, **{"infra": "sim", "gpus": "T4"} | flags)


def tries(bus, name):
    return [f"{each.machine.zone} {each.outcome}" for each in bus.client.history(name).tries]


def running(bus):
    return sorted(machine.zone for machine in bus.machines() if machine.status == "RUNNING")


def wait_for_pauses(bus, request, count=2):
    def pauses():
        steps = bus.client.request(request.id).progress
        return sum(step["text"].startswith("Trying again") for step in steps)

    until(lambda: pauses() >= count)
