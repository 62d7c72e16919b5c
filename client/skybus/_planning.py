"""The client's calls about where work could run, and with what settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from skybus._calls import PLAN_SECONDS, POLL_SECONDS, Caller
from skybus._resources import (
    Provider,
    parse,
)
from skybus._task import Task

if TYPE_CHECKING:
    from skybus._configuration import Configuration
    from skybus._plans import GpuRow, Plan
    from skybus._use import Capacity


class PlanningCalls(Caller):
    def plan(
        self,
        task: Task,
        *,
        clouds: Iterable[str] | None = None,
        minimize: Literal["cost", "time"] = "cost",
    ) -> Plan:
        """Where a task, or each of a file's tasks, would run. `clouds` need not be enabled."""
        from skybus._plans import Plan

        names = clouds if clouds is None or isinstance(clouds, str) else list(clouds)
        return parse(
            Plan, self._calls.ask_about("/plan", task, {"clouds": names, "minimize": minimize})
        )

    def config(self, task: Task | None = None) -> Configuration:
        """What the task's `config` comes to with every layer, and where each value is from."""
        from skybus._configuration import Configuration

        answer = self._calls.ask_about("/config", task or Task.from_command(""), {})
        return parse(Configuration, answer)

    def gpus(
        self,
        name: str | None = None,
        *,
        infra: str | None = None,
        all_regions: bool = False,
        use_spot: bool = False,
        for_rent: bool = False,
    ) -> list[GpuRow]:
        """What is free on the team's machines and clusters, and then what is for rent."""
        from skybus._plans import GpuRow

        self._calls.hand_over_environment()
        query = {"name": name, "infra": infra, "all_regions": all_regions}
        query |= {"use_spot": use_spot or None, "for_rent": for_rent or None}
        answer = self._transport.call("GET", "/gpus", query, wait=PLAN_SECONDS)
        return [parse(GpuRow, item) for item in answer["items"]]

    def capacity(self) -> Capacity:
        """GPUs in use and free, by model and place, and this workspace's nodes in each place."""
        from skybus._use import Capacity

        self._calls.hand_over_environment()
        return parse(Capacity, self._transport.call("GET", "/capacity", wait=PLAN_SECONDS))

    def check(self, *infra: str, afresh: bool = True) -> list[Provider]:
        """Which providers can be used, and why the others cannot.

        Given places, as `ssh` or `ssh/lab`, it asks only those anew. Without `afresh`, it tells
        what was heard lately.
        """
        self._calls.hand_over_environment()
        query = {"infra": infra, "afresh": None if afresh else False}
        items = self._transport.call("GET", "/providers", query, wait=POLL_SECONDS)["items"]
        return [parse(Provider, item) for item in items]
