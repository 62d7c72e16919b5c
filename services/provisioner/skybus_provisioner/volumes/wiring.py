"""Wires volumes into the provisioner."""

from functools import partial

from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.volumes import handlers, queries
from skybus_provisioner.volumes.reconciler import VolumeReconciler
from skybus_provisioner.volumes.records import VOLUME
from skybus_shared.contracts import volumes
from skybus_shared.runtime.service import Service

_AT_ONCE = 100


def serve(service: Service, providers: Providers) -> None:
    service.handle(volumes.ApplyVolume, handlers.apply_volume)
    service.handle(volumes.DeleteVolume, handlers.delete_volume)
    service.answer(volumes.PlanVolume, partial(queries.plan_volume, service, providers))
    service.answer_from_database(volumes.ListVolumes, queries.list_volumes)
    service.reconcile(VOLUME, VolumeReconciler(service, providers), limit=_AT_ONCE)
