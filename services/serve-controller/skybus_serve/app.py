"""Wires the serve-controller together."""

from functools import partial
from pathlib import Path

from skybus_serve import handlers, metrics, needed_uploads, queries, reconciler, volume_needs
from skybus_serve.records import SERVICE
from skybus_serve.routes import ListRoutes
from skybus_shared.contracts import serving
from skybus_shared.contracts.clusters import ClusterEvent
from skybus_shared.contracts.jobs import JobEvent
from skybus_shared.contracts.uploads import ListServeManifests
from skybus_shared.contracts.volumes import ListServicesVolumes
from skybus_shared.runtime.config import Config, live_config
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings

MAX_SERVICES = 10_000  # In one process.


def build_app(settings: Settings) -> Service:
    service = Service("serve-controller", settings, migrations=Path(__file__).parent / "migrations")
    config = live_config(settings.home.config_file, Config)

    service.handle(serving.CreateService, partial(handlers.create, config))
    service.handle(serving.UpdateService, handlers.update)
    service.handle(serving.RollBackService, handlers.roll_back)
    service.handle(serving.ScaleService, handlers.scale)
    service.handle(serving.RemoveService, handlers.remove)
    service.handle(ClusterEvent, handlers.note_news, only=handlers.is_of_a_replica)
    service.handle(JobEvent, handlers.note_news, only=handlers.is_of_a_replica)

    service.answer_from_database(serving.GetService, queries.get_service)
    service.answer_from_database(serving.ListServices, queries.list_services)
    service.answer_from_database(serving.GetServiceHistory, queries.get_history)
    service.answer_from_database(serving.GetReplicaLog, queries.get_replica_log)
    service.answer_from_database(serving.ReadServiceJournal, queries.read_journal)
    service.answer_from_database(ListRoutes, queries.list_routes)
    service.answer_from_database(ListServeManifests, needed_uploads.list_manifests)
    service.answer_from_database(ListServicesVolumes, volume_needs.list_needs)

    service.reconcile(SERVICE, partial(reconciler.reconcile, service, config), limit=MAX_SERVICES)
    metrics.serve(service, config)
    return service
