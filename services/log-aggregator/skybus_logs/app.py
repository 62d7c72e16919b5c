"""Wires the log-aggregator together."""

from functools import partial
from pathlib import Path

from skybus_logs import gaps, handlers, queries, reconciler
from skybus_logs.store import PACK
from skybus_shared.contracts.logs import CloseLog, FindTail, LogChunk, ReadLogs
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("log-aggregator", settings, migrations=Path(__file__).parent / "migrations")
    objects = ObjectStore(settings.object_store)

    service.handle(LogChunk, handlers.store_chunk)
    service.handle(CloseLog, handlers.close_log)

    service.answer_from_database(ReadLogs, partial(queries.read_logs, objects))
    service.answer_from_database(FindTail, partial(queries.find_tail, objects))

    service.reconcile(PACK, partial(reconciler.pack, service, objects), limit=4)
    service.reconcile(gaps.GAP, partial(gaps.skip_lost, service))

    service.every(600, "vacuum", partial(reconciler.free_room, service))
    return service
