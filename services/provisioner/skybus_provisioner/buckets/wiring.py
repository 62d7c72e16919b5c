"""Wires buckets into the provisioner."""

from functools import partial

from skybus_provisioner.buckets import queries, removing
from skybus_provisioner.buckets.lending import Lender
from skybus_provisioner.buckets.locating import Locator
from skybus_provisioner.buckets.rclone import Rclones
from skybus_provisioner.buckets.reconciler import HolderReconciler
from skybus_provisioner.buckets.records import BUCKET
from skybus_provisioner.buckets.registry import Stores
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import BUCKET_HOLDER
from skybus_shared.contracts.buckets import DeleteBucket, ListBuckets, LocateBuckets
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service


def serve(service: Service, providers: Providers, objects: ObjectStore) -> Lender:
    stores, home = Stores(service.settings, providers), service.settings.home
    service.answer_from_database(ListBuckets, queries.list_buckets)
    service.answer(DeleteBucket, partial(queries.delete_bucket, service))
    service.answer(LocateBuckets, Locator(service, stores))
    service.reconcile(BUCKET_HOLDER, HolderReconciler(service, stores, objects), limit=32)
    service.reconcile(BUCKET, partial(removing.reconcile, stores), limit=4)
    return Lender(service, stores, Rclones(home.cache, home.config_file.parent))
