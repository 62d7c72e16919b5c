"""Wires the log-aggregator together."""

from functools import partial
from pathlib import Path

from skybus_logs import gaps, handlers, queries, reconciler
from skybus_logs.forwarding.cursors import FORWARD
from skybus_logs.forwarding.forwarder import Forwarder
from skybus_logs.policy import Policy
from skybus_logs.retention import Sweeper
from skybus_logs.search import Searcher
from skybus_logs.store import PACK
from skybus_shared.contracts.logs import CloseLog, FindTail, LogChunk, ReadLogs, SearchLogs
from skybus_shared.runtime.objects import open_store
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("log-aggregator", settings, migrations=Path(__file__).parent / "migrations")
    objects, policy, backlog = open_store(settings), Policy(settings), gaps.Backlog(service)

    service.handle(LogChunk, partial(handlers.store_chunk, policy))
    service.handle(CloseLog, partial(handlers.close_log, policy))

    service.answer_from_database(ReadLogs, partial(queries.read_logs, objects))
    service.answer_from_database(FindTail, partial(queries.find_tail, objects))
    service.answer(SearchLogs, Searcher(service, objects).search)

    service.reconcile(PACK, partial(reconciler.pack, service, objects, policy), limit=4)
    service.reconcile(gaps.GAP, partial(gaps.skip_lost, service, backlog, policy))
    service.reconcile(gaps.CUT_SHORT, partial(gaps.close_cut_short, backlog))
    service.reconcile(FORWARD, Forwarder(service, objects, policy).forward)

    service.repeat("sweep", Sweeper(service, objects, policy).step)
    service.every(600, "vacuum", partial(reconciler.free_room, service))
    return service
