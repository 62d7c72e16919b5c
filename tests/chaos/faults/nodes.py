"""Faults of a node's processes, and of its link."""

import signal
from contextlib import suppress

from skybus_shared.link.relay import STATE_FOLDER
from tests.chaos.faults.hunting import founder, freeze, hunt, moments, send


class NodeFaults:
    def __init__(self, bus):
        self._bus = bus
        self._machines = bus.home.providers / "sim/machines"

    def kill_agent(self, _, dice):
        machine, agent = self._on_a_node(dice, lambda home: founder(home, "agent"))
        return machine if send(agent, signal.SIGKILL) else None

    def pause_agent(self, blow, dice):
        machine, agent = self._on_a_node(dice, lambda home: founder(home, "agent"))
        return machine if freeze(agent, blow.seconds) else None

    def kill_runner(self, _, dice):
        """On a spot machine, since only managed work promises to outlive that."""
        spot = {machine.id for machine in self._bus.machines() if machine.use_spot}

        def runners(home):
            attempts = (home / STATE_FOLDER).glob("attempts/*") if home.parent.name in spot else ()
            return [runner for each in attempts for runner in founder(home, each.name)][:1]

        machine, runner = self._on_a_node(dice, runners)
        return machine if send(runner, signal.SIGKILL) else None

    def cut_node(self, blow, dice):
        machine, relay = self._on_a_node(dice, lambda home: founder(home, "relay"))
        if not send(relay, signal.SIGKILL):
            return None
        for _ in moments(blow.seconds):
            send(founder(self._machines / machine / "home", "relay"), signal.SIGKILL)
        return machine

    def pause_link(self, blow, dice):
        machine, relay = self._on_a_node(dice, lambda home: founder(home, "relay"))
        return machine if freeze(relay, blow.seconds) else None

    def _on_a_node(self, dice, find):
        """A machine, and the processes that `find` has found in its home."""

        def look():
            names = sorted(folder.name for folder in self._machines.glob("sim-*"))
            dice.shuffle(names)
            with suppress(FileNotFoundError):
                for name in names:
                    if found := find(self._machines / name / "home"):
                        return name, found
            return None

        return hunt(look) or (None, [])
