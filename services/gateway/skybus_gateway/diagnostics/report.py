"""The server's part of a support bundle. A part that cannot be had is named, and the rest go on."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field
from pydantic_core import to_jsonable_python

from skybus_gateway import store
from skybus_gateway.diagnostics import health, streams, traces
from skybus_gateway.records import Request
from skybus_shared import masking
from skybus_shared.contracts import clusters, jobs, managed, pools, serving
from skybus_shared.contracts.base import Model, Owned, Query, Refusal, Reply
from skybus_shared.contracts.diagnostics import Replica
from skybus_shared.contracts.inventory import GetHistory
from skybus_shared.runtime import roll_call
from skybus_shared.runtime.dead_letters import Shelf
from skybus_shared.runtime.service import Service

MOST_LISTED = 200
MOST_DETAILED = 20  # Clusters with their jobs and tries, and requests with their traces.
_PART_SECONDS = 10


class Report(Model):
    parts: dict[str, Any] = Field(description="By name. Their shapes may change at any release.")
    missing: dict[str, str] = Field(description="Why a part could not be had.")


@dataclass(frozen=True)
class Focus:
    cluster: str | None
    job: int | None  # A managed job.
    request: str | None


class Gathering:
    def __init__(self, service: Service, caller: Owned, focus: Focus) -> None:
        self._service = service
        self._bus = service.bus
        self._caller = caller
        self._who = caller.ownership()
        self._focus = focus
        self._parts: dict[str, Any] = {}
        self._missing: dict[str, str] = {}
        settings = service.settings
        self._scrub = masking.Scrubber.for_installation(settings.home, settings.environ)

    async def run(self) -> Report:
        self._parts["config"] = self._scrub(masking.config(self._service.settings.home.config_file))
        await asyncio.gather(
            self._try("health", self._add_replicas),
            self._try("streams", self._add_streams),
            self._try("dead-letters", self._add_dead_letters),
            self._add_work(),
        )
        return Report(parts=self._parts, missing=self._scrub(self._missing))

    async def _try(self, name: str, add: Callable[[], Awaitable[object]]) -> None:
        try:
            async with asyncio.timeout(_PART_SECONDS):
                await add()
        except Refusal as refusal:
            self._missing[name] = refusal.problem.detail
        except Exception as error:
            self._missing[name] = f"It could not be read ({type(error).__name__})."

    def _keep(self, name: str, value: object) -> None:
        """For what is made of our own words and numbers."""
        self._parts[name] = self._scrub(to_jsonable_python(value))

    def _keep_masked(self, name: str, value: object) -> None:
        self._keep(name, masking.resource(to_jsonable_python(value, bytes_mode="base64")))

    async def _ask(self, name: str, query: Query[Reply]) -> Reply | None:
        answers: list[Reply] = []

        async def add() -> None:
            answers.append(await self._bus.ask(query, patience=0))
            self._keep_masked(name, answers[0])

        await self._try(name, add)
        return answers[0] if answers else None

    async def _add_replicas(self) -> None:
        replicas = await roll_call.call(self._bus, health.EVERYONE, "process")
        self._keep("health", await health.summarise(self._service, replicas))
        self._parts["processes"] = _by_process(replicas)  # Each has masked its own.

    async def _add_streams(self) -> None:
        with self._bus.needed():
            self._keep("streams", await streams.read(self._bus))

    async def _add_dead_letters(self) -> None:
        shelf, found = Shelf(self._bus), []
        with self._bus.needed():
            async for letter in shelf.read(after=max(await shelf.newest_id() - MOST_LISTED, 0)):
                found.append(dict(letter.about) | {"messages": letter.shown()})
        self._keep("dead-letters", found)

    async def _add_work(self) -> None:
        focus, requests = self._focus, list[Request]()
        names = [focus.cluster] if focus.cluster else []
        job_ids = [focus.job] if focus.job else []
        request_ids = [focus.request] if focus.request else []

        async def add_requests() -> None:
            async with self._service.connection() as db:
                ids = [await store.resolve(db, self._caller, each) for each in request_ids]
                requests.extend([await store.get(db, each) for each in dict.fromkeys(ids)])
                if focus.cluster or not (focus.job or focus.request):
                    requests.extend(
                        await store.latest(db, self._caller, focus.cluster, MOST_LISTED)
                    )
            self._keep_masked("requests", requests)

        async def add_traces() -> None:
            with self._bus.needed():
                await traces.collect(self._bus)
                for request in requests[:MOST_DETAILED]:
                    self._keep(f"traces/{request.id}", await traces.read(self._bus, request))

        if focus.job and (job := await self._add_managed_job(focus.job)):
            request_ids += filter(None, [job.request_id])
            names += filter(None, [job.cluster])
        await self._try("requests", add_requests)
        if focus.request and requests and requests[0].id.startswith(focus.request):
            names += filter(None, [requests[0].cluster_name])
            for each in requests[0].managed_jobs[:MOST_DETAILED]:
                if each.id not in job_ids:
                    await self._add_managed_job(each.id)
        if not (focus.cluster or focus.job or focus.request):
            names = await self._add_listings()
        await asyncio.gather(
            self._try("traces", add_traces), *map(self._add_cluster, dict.fromkeys(names))
        )

    async def _add_listings(self) -> list[str]:
        """Returns the clusters to tell more of, those in trouble first."""
        page: dict[str, Any] = {**self._who, "all_users": True, "after": None, "limit": MOST_LISTED}
        listed, *_ = await asyncio.gather(
            self._ask("clusters", clusters.ListClusters(**page)),
            self._ask("managed-jobs", managed.ListManagedJobs(**page)),
            self._ask("pools", pools.ListPools(**page)),
            self._ask("services", serving.ListServices(**page)),
        )
        found = sorted(listed.items if listed else [], key=lambda each: each.status is each.wanted)
        return [cluster.name for cluster in found[:MOST_DETAILED]]

    async def _add_cluster(self, name: str) -> None:
        who, folder = self._who, f"clusters/{name}"
        queue = jobs.ListJobs(
            **who, cluster_name=name, all_users=True, skip_finished=False, after=None, limit=50
        )
        log = clusters.ReadProvisionLog(**who, name=name, node_index=None, after=0)
        await asyncio.gather(
            self._ask(f"{folder}/cluster", clusters.GetCluster(**who, name=name)),
            self._ask(f"{folder}/jobs", queue),
            self._ask(f"{folder}/history", GetHistory(**who, name=name)),
            self._ask(f"{folder}/provisioning", log),
        )

    async def _add_managed_job(self, number: int) -> managed.ManagedJob | None:
        who, folder = self._who, f"managed-jobs/{number}"
        if job := await self._ask(f"{folder}/job", managed.GetManagedJob(**who, id=number)):
            tasks = managed.ListTasks(**who, job_id=number, statuses=[], after=None, limit=50)
            await self._ask(f"{folder}/tasks", tasks)
            await self._ask(f"{folder}/journal", managed.ReadJournal(**who, uid=job.uid, after=0))
        return job


def _by_process(replicas: Sequence[Replica]) -> list[dict[str, Any]]:
    """Services that share a process tell the same of it."""
    processes: dict[str, dict[str, Any]] = {}
    for each in replicas:
        told = {"instance": each.instance, "version": each.version, **dict(each.process or {})}
        processes.setdefault(each.instance, told | {"services": []})["services"].append(
            each.service
        )
    return list(processes.values())
