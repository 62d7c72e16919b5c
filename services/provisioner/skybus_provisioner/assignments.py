"""Each node's share of an attempt: kept for its link, and reported back to the job-controller."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.records import LINK, Assignment, NodeRecord, NodeState, Role, Script
from skybus_provisioner.tables import assignments, clusters, nodes
from skybus_shared import eras
from skybus_shared.contracts.api_access import RevokeJobTokens, token_subject
from skybus_shared.contracts.attempts import (
    AssignAttempt,
    ListStandings,
    Progress,
    RecordProgress,
    Share,
    Standing,
    Standings,
)
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.logs import CloseLog
from skybus_shared.contracts.placement import OWN_ACCOUNT
from skybus_shared.link.protocol import Outcome
from skybus_shared.runtime import telemetry
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

_GPUS_A_NODE = "SKYBUS_NUM_GPUS_PER_NODE"
_MAY_CHANGE = "version", "run_allowed", "cancel", "notice", "peers"
_NEW_VERSION = Prepared(
    sa.update(clusters)
    .filter_by(id=sa.bindparam("cluster"))
    .values(desired_version=clusters.c.desired_version + 1)
    .returning(
        *clusters.c["wanted", "owner", "desired_version"],
        sa.literal_column("machine ->> 'image'", sa.Text),
        sa.literal_column(f"machine -> 'features' @> '\"{OWN_ACCOUNT}\"'", sa.Boolean),
    )
)
_OF_ATTEMPT = Prepared(
    sa.select(*nodes.c["id", "state", "role", "instance"], assignments)
    .outerjoin(
        assignments,
        (assignments.c.node_id == nodes.c.id)
        & (assignments.c.attempt_id == sa.bindparam("attempt")),
    )
    .where(nodes.c.cluster_id == sa.bindparam("cluster"))
)
_ADD = Prepared(sa.insert(assignments))
_CHANGE = Prepared(
    sa.update(assignments)
    .where(
        assignments.c.attempt_id == sa.bindparam("attempt"),
        assignments.c.node_id == sa.bindparam("node"),
        ~assignments.c.done,
    )
    .returning(assignments.c.done)
)
_OPEN = sa.select(assignments).where(
    assignments.c.cluster_id == sa.bindparam("cluster"), ~assignments.c.done
)
_OPEN_ON_NODE = Prepared(_OPEN.filter_by(node_id=sa.bindparam("node")))
_NODES_WITH_OPEN = Prepared(_OPEN.with_only_columns(assignments.c.node_id))
_STANDINGS = sa.text("""
    SELECT attempt_id, min(assignments.version), min(CAST(published -> 'version' AS bigint)),
        count(progress ->> 'outcome')
    FROM assignments JOIN clusters ON clusters.id = cluster_id
    WHERE attempt_id = ANY(:ids) GROUP BY attempt_id
""")


async def assign_attempt(tx: Transaction, attempt: AssignAttempt) -> None:
    cluster = await _NEW_VERSION.one(tx.db, {"cluster": attempt.cluster_id})
    wanted, owner, version, image, is_own_account = cluster
    rows = await _OF_ATTEMPT.rows(tx.db, {"cluster": attempt.cluster_id, "attempt": attempt.id})
    by_node = {row.id: row for row in rows}
    for share in attempt.shares:
        row = by_node[share.node_id]
        if row.attempt_id is None:
            in_container = bool(image and row.instance and row.instance.engines)
            is_shared = bool(row.instance and row.instance.shared_host)
            assignment = _new(
                attempt,
                share,
                in_container=in_container,
                shared_host=is_shared,
                era=eras.era_of(version),
            )
            await _ADD.run(tx.db, vars(assignment) | {"changed_at": now()})
            if wanted is not ClusterStatus.UP:
                await finish(tx, assignment, _ended("cancelled", "its cluster was shut down"), 0)
            elif row.state is NodeState.GONE or row.role is Role.RETIRED:
                await finish(tx, assignment, _ended("lost", "its node no longer exists"), 0)
            elif is_own_account and attempt.owner != owner:
                why = f"its node runs under the account of {owner}, so it takes only their jobs"
                await finish(tx, assignment, _ended("failed", why), 0)
            else:
                tx.wake(LINK, share.node_id)
        elif attempt.version > row.version:
            news = {name: getattr(attempt, name) for name in _MAY_CHANGE}
            await _change(tx, from_row(row), **news)
            tx.wake(LINK, share.node_id)
        else:  # The job-controller is making sure that it has missed nothing.
            _report(tx, from_row(row), row.progress)


async def record(tx: Transaction, assignment: Assignment, progress: Progress) -> None:
    if await _change(tx, assignment, progress=progress):
        _report(tx, assignment, progress)


async def finish(
    tx: Transaction, assignment: Assignment, progress: Progress, log_size: int | None
) -> None:
    """Its outcome, if that is news, and the end of its log."""
    is_news = progress.is_news_to(assignment.progress)
    last = progress if is_news else assignment.progress
    if not await _change(tx, assignment, progress=last, done=True, script=None):
        return
    if is_news:
        _report(tx, assignment, progress)
    if assignment.script and assignment.script.api_access:
        subject = token_subject(assignment.attempt_id, assignment.rank)
        revoking = RevokeJobTokens(**assignment.ownership(), subject=subject)
        tx.send(revoking, traceparent=assignment.traceparent)
    closing = CloseLog(
        **assignment.ownership(),
        job_uid=assignment.job_uid,
        attempt=assignment.epoch,
        rank=assignment.rank,
        size=log_size,
    )
    tx.send(closing, traceparent=assignment.traceparent)


async def fail(tx: Transaction, assignment: Assignment, reason: str) -> None:
    await record(tx, assignment, _ended("failed", reason))


async def abandon(tx: Transaction, node: NodeRecord, reason: str) -> None:
    """An outcome that cannot be learnt any more is reported as that."""
    for row in await _OPEN_ON_NODE.rows(tx.db, {"cluster": node.cluster_id, "node": node.id}):
        outcome: Outcome = "failed" if node.fault and node.fault.by_job else "lost"
        ending = {"outcome": outcome, "reason": reason, "ended_at": now()}
        ending |= {"warned": True} if node.reclaim_at else {}
        last_known = (
            row.progress if row.progress.outcome else row.progress.model_copy(update=ending)
        )
        await finish(tx, from_row(row), last_known, None)


async def nodes_with_open(db: AsyncConnection, cluster_id: str) -> set[str]:
    return {row.node_id for row in await _NODES_WITH_OPEN.rows(db, {"cluster": cluster_id})}


async def list_standings(db: AsyncConnection, query: ListStandings) -> Standings:
    rows = await db.execute(_STANDINGS, {"ids": query.attempt_ids})
    return Standings(items=[Standing._make(row) for row in rows])


def from_row(row: sa.Row[*tuple[object, ...]]) -> Assignment:
    return Assignment(**{column.name: getattr(row, column.name) for column in assignments.c})


async def _change(tx: Transaction, assignment: Assignment, **values: object) -> bool:
    key = {"attempt": assignment.attempt_id, "node": assignment.node_id}
    return bool(await _CHANGE.rows(tx.db, key | values | {"changed_at": now()}))


def _report(tx: Transaction, assignment: Assignment, progress: Progress) -> None:
    if assignment.is_hook:
        return
    report = RecordProgress(
        **assignment.ownership(),
        cluster_id=assignment.cluster_id,
        attempt_id=assignment.attempt_id,
        rank=assignment.rank,
        progress=progress,
    )
    tx.send(report, traceparent=assignment.traceparent)


def _ended(outcome: Outcome, reason: str) -> Progress:
    return Progress(outcome=outcome, reason=reason, ended_at=now())


def _new(
    attempt: AssignAttempt, share: Share, *, in_container: bool, shared_host: bool, era: int
) -> Assignment:
    program = attempt.program
    script = Script(
        job_id=attempt.job_id,
        era=era,
        in_container=in_container,
        files=program.files,
        setup=program.setup,
        run=None if share.run_env is None else program.run,
        envs=program.envs,
        setup_env=attempt.setup_env | share.setup_env,
        run_env=attempt.run_env | (share.run_env or {}),
        secrets_id=program.secrets_id,
        secret_names=program.secret_names,
        max_seconds=program.max_seconds,
        keeping=None if share.run_env is None else program.keeping,
        # Nodes that may share a host with the head must leave the declared port to it.
        port=0 if program.port and share.rank and shared_host else program.port,
        api_access=program.api_access,
        tags=attempt.tags,
    )
    return Assignment(
        **attempt.ownership(),
        attempt_id=attempt.id,
        node_id=share.node_id,
        cluster_id=attempt.cluster_id,
        job_uid=attempt.job_uid,
        epoch=attempt.epoch,
        rank=share.rank,
        version=attempt.version,
        run_allowed=attempt.run_allowed,
        cancel=attempt.cancel,
        script=script,
        progress=Progress(),
        done=False,
        traceparent=telemetry.traceparent(),
        notice=attempt.notice,
        peers=attempt.peers,
        job_id=attempt.job_id,
        job_name=attempt.tags.job_name,
        gpus=0 if share.run_env is None else int(script.run_env.get(_GPUS_A_NODE, 0)),
    )
