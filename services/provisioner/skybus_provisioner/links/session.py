"""One open link: wanted state goes down it, and reports come up."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sqlalchemy as sa
from pydantic import ValidationError

from skybus_provisioner import assignments, saves, tables
from skybus_provisioner.buckets import lending
from skybus_provisioner.editing import editing
from skybus_provisioner.links import api_lines, notices, saving, steps, transfers, translation
from skybus_provisioner.links.meters import Meters
from skybus_provisioner.links.translation import Hello, Report
from skybus_provisioner.links.tunnels import Tunnels
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import CLUSTER, Assignment, NodeRecord, NodeState, Script
from skybus_provisioner.volumes.showing import for_agent
from skybus_shared import eras
from skybus_shared.contracts import api_access
from skybus_shared.contracts.attempts import Keeping, Notice, path_of_secret
from skybus_shared.contracts.base import Owned, Refusal, now
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.link import protocol
from skybus_shared.link.mux import Channel, Link, LinkError
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.sealing import fetch_secrets
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.waiting import Pace, through_outages, woken
from skybus_shared.versions import RELEASE

DOWNGRADE = "SKYBUS_DOWNGRADE_AGENTS"
_HELLO_SECONDS = 30
_SAVE_PATIENCE_SECONDS = 10
_SPEC_BYTES_AT_ONCE = 4 * 1024 * 1024
_clusters, _nodes, _assignments = tables.clusters, tables.nodes, tables.assignments


def _only_if(
    condition: sa.ColumnElement[bool], column: sa.ColumnElement[object]
) -> sa.Label[object]:
    """Spares the parsing of a large value that we have already."""
    return sa.case((condition, column)).label(column.name)


_FIELDS = [*(column.name for column in _assignments.c if column.name != "script"), "script"]
_IS_FIRST = sa.func.row_number().over() == 1
_IS_NEW = _assignments.c.attempt_id != sa.all_(sa.bindparam("known", type_=sa.ARRAY(sa.Text)))
# One statement, so that the version is that of the assignments it comes with.
_WANTED = Prepared(
    sa.select(
        *_clusters.c["wanted", "desired_version", "idle_since", "managed_by"],
        _clusters.c.workspace.label("cluster_workspace"),
        *_nodes.c["state", "reclaim_at"],
        _IS_FIRST.label("is_first"),
        *(_only_if(_IS_FIRST, column) for column in _clusters.c["autostop", "machine", "demand"]),
        *(_only_if(_IS_FIRST, column) for column in (_clusters.c.volumes, _nodes.c.instance)),
        *_assignments.c[tuple(_FIELDS[:-1])],
        _only_if(_IS_NEW, _assignments.c.script),
    )
    .select_from(_nodes)
    .join(_clusters)
    .outerjoin(
        _assignments,
        (_assignments.c.cluster_id == _clusters.c.id)
        & (_assignments.c.node_id == _nodes.c.id)
        & ~_assignments.c.done,
    )
    .where(_nodes.c.id == sa.bindparam("node"))
)
_LOCK_CLUSTER = Prepared(
    sa.select(_clusters.c.wanted).filter_by(id=sa.bindparam("id")).with_for_update(read=True)
)


class _NodeStopped(Exception):
    pass


class Session:
    def __init__(
        self,
        service: Service,
        providers: Providers,
        objects: ObjectStore,
        meters: Meters,
        lender: lending.Lender,
        lease: Lease,
        node: NodeRecord,
        link: Link,
    ) -> None:
        self._service = service
        self._config = providers.config
        self._objects = objects
        self._meters = meters
        self._lender = lender
        self._lease = lease
        self._node = node
        self._link = link
        self._receiver = saving.Receiver(service, objects, lease)
        self._api_lines = api_lines.ApiLines(service.bus)
        self._workspace = ""
        self._open: dict[str, Assignment] = {}
        self._specs_sent: set[str] = set()
        self._reports: dict[str, Report] = {}
        self._reported = asyncio.Event()

    async def run(self) -> None:
        """Returns once the node is no longer meant to run. Raises LinkError if the link breaks."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._link.run())
                control = await self._link.open({"kind": "control"})
                hello = await self._greet(control)
                await through_outages(self._load)
                tunnels = Tunnels(self._service, self._lease, self._node, self._link, group)
                async with tunnels.offered():
                    await through_outages(partial(self._record_linked, hello))
                    group.create_task(self._read_reports(control))
                    group.create_task(self._record_reports())
                    group.create_task(self._accept_channels(group))
                    group.create_task(notices.watch(self._lease, self._node, self._link))
                    group.create_task(self._meters.watch(self._lease, self._node, self._link))
                    await self._send_wanted_state(control)
        except* _NodeStopped:
            pass
        except* ValidationError:
            raise LinkError("the node sent a malformed message") from None
        except* Exception as errors:
            raise errors.exceptions[0] from None

    async def _greet(self, control: Channel) -> Hello:
        async with asyncio.timeout(_HELLO_SECONDS):
            hello = Hello.model_validate(await control.receive_json())
        if not hello.oldest_protocol <= protocol.VERSION <= hello.protocol:
            raise LinkError(
                f"its agent is Skybus {hello.release}, too new for the server's {RELEASE}: "
                f"upgrade the server, or set {DOWNGRADE}=true to replace the agent"
            )
        return hello

    async def _record_linked(self, hello: Hello) -> None:
        with self._service.tracing.span("link is up", self._lease.traceparent):
            async with self._lease.transaction() as tx, editing(tx, self._node.cluster_id) as edit:
                if (node := edit.running_node(self._node.id)) is None:
                    raise _NodeStopped
                agent = f"agent {hello.pid} on {hello.hostname}, Python {hello.python}"
                edit.note(f"{'linked again' if node.linked else 'linked'} to {agent}", node)
                if node.agent not in (None, hello.release):
                    edit.note(f"its agent went from {node.agent} to {hello.release}", node)
                node.agent = hello.release
                if node.tunnels:
                    edit.mark_active()
                node.linked, node.link_error, node.tunnels = True, None, 0

    async def _load(self) -> sa.Row[*tuple[object, ...]]:
        scripts = {key: assignment.script for key, assignment in self._open.items()}
        async with self._service.connection() as db:
            rows = await _WANTED.rows(db, {"node": self._node.id, "known": list(scripts)})
        first = next(row for row in rows if row.is_first)
        if first.state is not NodeState.RUNNING:
            raise _NodeStopped
        self._workspace = first.cluster_workspace
        self._open = {}
        for row in (row for row in rows if row.attempt_id):
            fields = dict(zip(_FIELDS, row[-len(_FIELDS) :], strict=True))
            fields["script"] = scripts.get(row.attempt_id, row.script)
            self._open[row.attempt_id] = Assignment(**fields)
        self._specs_sent &= self._open.keys()
        self._api_lines.follow(self._open, self._config.last_good().cancel_grace_seconds)
        return first

    async def _send_wanted_state(self, control: Channel) -> None:
        sent = None
        while True:
            desired, owed = await self._wanted_state()
            if desired != sent:
                await control.send_json(sent := desired)
            await woken(self._lease.woken, 0.5 if owed else None)

    async def _wanted_state(self) -> tuple[protocol.Desired, bool]:
        """Apart from the loop, so that thousands of links do not each keep the rows."""
        cluster = await through_outages(self._load)
        machine, instance, config = cluster.machine, cluster.instance, self._config.last_good()
        why, is_up = f"the node {instance.notice_means}", cluster.wanted is ClusterStatus.UP
        notice = cluster.reclaim_at and Notice(why=why, at=cluster.reclaim_at)
        attempts, owed = await self._attempts(notice, config, shutting_down=not is_up)
        idle_for = (now() - cluster.idle_since).total_seconds()
        autostop = translation.autostop_of(cluster.autostop, cluster.managed_by, machine, config)
        desired: protocol.Desired = {
            "version": cluster.desired_version,
            "restored": eras.era_of(cluster.desired_version) > 0,
            "shared_host": instance.shared_host,
            "attempts": attempts,
            "idle_rule": translation.idle_rule(
                autostop, idle_for, machine, instance, config, cluster.demand.num_nodes
            ),
            "notice_probe": instance.notice_probe,
            "container": translation.container_of(
                self._node.id, machine, instance, cluster.demand.config
            ),
            "volumes": for_agent(cluster.volumes),
        }
        return desired, owed

    async def _attempts(
        self, notice: Notice | None, config: Config, *, shutting_down: bool
    ) -> tuple[list[protocol.DesiredAttempt], bool]:
        """Also says whether a spec is still owed. One that cannot go yet holds up no cancel."""
        attempts, owed, room = [], False, _SPEC_BYTES_AT_ONCE
        for assignment in list(self._open.values()):
            is_over = assignment.cancel or assignment.progress.outcome is not None
            cancel = is_over or (shutting_down and not assignment.is_hook)
            # Once it has started, a node that has lost it must say so, not run it again.
            known = assignment.progress.phase or assignment.attempt_id in self._specs_sent
            attempt = translation.desired_attempt(assignment, notice, cancel=cancel)
            if not (cancel or known):
                attempt["spec"] = await self._spec(assignment, config) if room > 0 else None
                if attempt["spec"]:
                    self._specs_sent.add(assignment.attempt_id)
                    room -= len(str(attempt["spec"]))
                else:
                    attempt["allowed_steps"], owed = 0, True
            attempts.append(attempt)
        return attempts, owed

    async def _spec(self, assignment: Assignment, config: Config) -> protocol.AttemptSpec | None:
        script = assignment.script
        assert script is not None
        try:
            keeping = await self._keeping(assignment, script.keeping, config)
        except Exception as error:
            if not is_outage(error):
                raise
            return None
        try:
            secrets = await self._secrets(assignment, script)
        except Refusal as refusal:
            if refusal.problem.code == "conflict":  # Asking again would not help.
                async with self._lease.transaction() as tx:
                    await assignments.fail(tx, assignment, refusal.problem.detail)
            return None
        workspace = {api_access.WORKSPACE: assignment.workspace} if script.api_access else {}
        return {
            "steps": translation.steps_of(script),
            "env": script.envs | workspace,
            "secrets": {name: secrets[name] for name in secrets if not path_of_secret(name)},
            "secret_files": {
                path: secrets[name] for name in secrets if (path := path_of_secret(name))
            },
            "api_access": script.api_access,
            "own_python": self._node.instance is None or self._node.instance.own_python,
            "grace_seconds": config.cancel_grace_seconds,
            "max_seconds": script.max_seconds,
            "keeping": keeping,
            # A replica has nothing to save, and some servers take SIGUSR1 for something else.
            "heeds_notices": not assignment.is_hook and script.port is None,
            "flushes_all": assignment.is_hook,
            "port": script.port,
        }

    async def _secrets(self, assignment: Assignment, script: Script) -> dict[str, str]:
        bus, secrets = self._service.bus, {}
        if script.secrets_id and script.secret_names != []:
            asker = Owned(**assignment.ownership())
            secrets = await fetch_secrets(bus, asker, script.secrets_id, script.secret_names)
        if not script.api_access:
            return secrets
        own = {name: secrets[name] for name in secrets if name not in api_access.VARIABLES}
        return own | await api_lines.token_for(bus, assignment)

    async def _keeping(
        self, assignment: Assignment, keeping: Keeping | None, config: Config
    ) -> protocol.Keeping | None:
        if keeping is None:
            return None
        checkpoint, inputs = await saves.to_restore(
            self._service, self._objects, assignment, keeping
        )
        return {
            "checkpoint": checkpoint,
            "inputs": inputs,
            "artifacts": keeping.artifacts,
            "only_new": keeping.only_new,
            "checkpoint_seconds": keeping.checkpoint_seconds,
            "max_bytes": translation.max_save_bytes(config),
            "patience_seconds": _SAVE_PATIENCE_SECONDS,
        }

    async def _read_reports(self, control: Channel) -> None:
        while (message := await control.receive_json()) is not None:
            if isinstance(message, dict) and "unknown_jobs" in message:
                count = translation.Unknown.model_validate(message).unknown_jobs
                await through_outages(partial(self._record_unknown, count))
                continue
            report = Report.model_validate(message)
            if report.id in self._open:  # A node speaks only for what it was given.
                self._reports[report.id] = report
                self._reported.set()
        raise LinkError("the agent closed the link")

    async def _record_unknown(self, count: int) -> None:
        async with self._lease.transaction() as tx, editing(tx, self._node.cluster_id) as edit:
            if (node := edit.running_node(self._node.id)) and node.unknown_jobs != count:
                node.unknown_jobs = count
                edit.mark_active()
                edit.wake()

    async def _note(self, text: str) -> None:
        async with self._lease.transaction() as tx, editing(tx, self._node.cluster_id) as edit:
            edit.note(text, self._node)

    async def _record_reports(self) -> None:
        """The newest report of each attempt is kept, and all that are waiting commit as one."""
        pace = Pace()
        while await woken(self._reported, None):
            await pace.turn(self._reports)
            self._reported.clear()
            batch, self._reports = self._reports, {}
            await through_outages(partial(self._commit, list(batch.values())))

    async def _commit(self, reports: list[Report]) -> None:
        known = [(r, self._open[r.id]) for r in reports if r.id in self._open]
        told = [(r, each, translation.progress_of(r, each)) for r, each in known]
        news = [(r, a, p) for r, a, p in told if r.drained or p.is_news_to(a.progress)]
        if not news:
            return
        for _, assignment, progress in news:
            if (
                assignment.is_hook
                and progress.outcome == "failed"
                and not assignment.progress.outcome
            ):
                await self._note(progress.reason or "its hooks failed")
        changed = {}
        async with self._lease.transaction() as tx:
            (wanted,) = await _LOCK_CLUSTER.one(tx.db, {"id": self._node.cluster_id})
            for report, assignment, progress in news:
                if progress.is_news_to(assignment.progress):
                    changed[report.id] = replace(assignment, progress=progress)
                    steps.trace(tx, self._service.tracing, assignment, report.marks, progress)
                if report.drained and report.outcome:
                    await assignments.finish(tx, assignment, progress, report.log_size)
                    if wanted is not ClusterStatus.UP:
                        tx.wake(CLUSTER, self._node.cluster_id)
                elif report.id in changed:
                    await assignments.record(tx, assignment, progress)
        self._open |= {key: value for key, value in changed.items() if key in self._open}
        self._api_lines.follow(self._open, self._config.last_good().cancel_grace_seconds)
        if any(report.drained for report in reports):
            self._lease.woken.set()  # So that the agent is told to forget them.

    async def _accept_channels(self, group: asyncio.TaskGroup) -> None:
        while True:
            group.create_task(self._serve(await self._link.accept()))

    async def _serve(self, channel: Channel) -> None:
        # The agent may leave a channel. If the whole link broke, `run` says so.
        with channel, suppress(LinkError):
            await self._serve_kind(channel, channel.header.get("kind"))

    async def _serve_kind(self, channel: Channel, kind: object) -> None:
        if kind == "blobs":
            forget = partial(transfers.forget_uploads, self._service)
            await transfers.send_blobs(channel, self._objects, self._workspace, forget)
        elif kind == "restore":
            await transfers.send_saved(channel, self._objects, self._open)
        elif kind in lending.KINDS:
            await self._lender.serve(channel, self._node, self._workspace)
        elif kind == "api":
            await self._api_lines.serve(channel, str(channel.header.get("attempt")))
        elif kind == "save":
            save = translation.SaveHeader.model_validate(channel.header)
            limit = translation.max_save_bytes(self._config.last_good())
            await self._receiver.receive(channel, save, self._open.get(save.attempt), limit)
        else:
            header = translation.LogHeader.model_validate(channel.header)
            if assignment := self._open.get(header.attempt):
                await transfers.forward_log(channel, self._service.bus, assignment, header.offset)
