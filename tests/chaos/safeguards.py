"""`skybus run` with one safeguard patched out, to show that the checker notices."""

import sys
from dataclasses import replace

import sqlalchemy as sa

from skybus_shared.contracts.attempts import Progress


def append_every_chunk():
    from skybus_logs import handlers
    from skybus_logs.tables import logs

    store_chunk = handlers.store_chunk

    async def append(policy, tx, chunk):
        address = chunk.model_dump(include={"job_uid", "attempt", "rank"})
        size = await tx.db.scalar(sa.select(logs.c.size).filter_by(**address))
        await store_chunk(policy, tx, chunk.model_copy(update={"offset": size or 0}))

    handlers.store_chunk = append


def trust_every_delete():
    from skybus_provisioner import lifecycle

    observed_state = lifecycle.observed_state

    def hopeful(node, wanted, seen, step):
        return observed_state(
            node, wanted, None if step is lifecycle.Step.TERMINATE else seen, step
        )

    lifecycle.observed_state = hopeful


def move_on_when_the_next_cluster_is_up():
    from skybus_jobs.managed import life

    advance = life.advance

    def hasty(turn, scene):
        cluster = turn.coming and scene.clusters.get(turn.coming.cluster_id)
        if turn.attempt and cluster and cluster.status == "UP":
            lost = {"progress": Progress(outcome="lost", warned=True)}
            ranks = [rank.model_copy(update=lost) for rank in turn.attempt.ranks]
            turn.attempt = replace(turn.attempt, ranks=ranks)
        advance(turn, scene)

    life.advance = hasty


# The service that has each, and what is done in its place.
SAFEGUARDS = {
    "log-offsets": ("log-aggregator", append_every_chunk),
    "delete-check": ("provisioner", trust_every_delete),
    "one-at-a-time": ("job-controller", move_on_when_the_next_cluster_is_up),
}

if __name__ == "__main__":
    from skybus_standalone import run

    SAFEGUARDS[sys.argv[1]][1]()
    sys.exit(run.main(sys.argv[2:]))
