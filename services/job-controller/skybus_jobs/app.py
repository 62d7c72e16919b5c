"""Wires the job-controller together."""

from functools import partial
from pathlib import Path

from skybus_jobs import (
    attempts,
    bucket_needs,
    handlers,
    journal,
    metrics,
    needed_uploads,
    queries,
    volume_needs,
)
from skybus_jobs.managed import callbacks, comparing, views
from skybus_jobs.managed import handlers as managed_handlers
from skybus_jobs.managed import listing as managed_listing
from skybus_jobs.managed import queries as managed_queries
from skybus_jobs.managed.reconciler import ManagedReconciler
from skybus_jobs.managed.store import Blueprints
from skybus_jobs.pools import handlers as pool_handlers
from skybus_jobs.pools import queries as pool_queries
from skybus_jobs.pools.reconciler import PoolReconciler
from skybus_jobs.reconciler import QueueReconciler
from skybus_jobs.records import CALLBACK, MANAGED, POOL, QUEUE
from skybus_shared.contracts import job_views, managed, pools
from skybus_shared.contracts.attempts import RecordProgress
from skybus_shared.contracts.buckets import ListBucketJobs
from skybus_shared.contracts.clusters import ClusterEvent
from skybus_shared.contracts.jobs import CancelJobs, GetJob, ListJobs, SubmitJob, WithdrawJob
from skybus_shared.contracts.prices import ListClusterGpus
from skybus_shared.contracts.uploads import ListJobManifests
from skybus_shared.contracts.volumes import ListJobsVolumes
from skybus_shared.runtime.config import Config, live_config
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings

_AT_ONCE = 4  # A pass needs a database connection throughout, and queries must get one too.


def build_app(settings: Settings) -> Service:
    service = Service("job-controller", settings, migrations=Path(__file__).parent / "migrations")
    config = live_config(settings.home.config_file, Config)
    blueprints = Blueprints()

    service.handle(SubmitJob, handlers.submit_job)
    service.handle(CancelJobs, handlers.cancel_jobs)
    service.handle(WithdrawJob, handlers.withdraw_job)
    service.handle(RecordProgress, attempts.record_progress)
    service.handle(ClusterEvent, handlers.note_cluster)
    service.handle(managed.LaunchManagedJob, managed_handlers.launch)
    service.handle(managed.CancelManagedJobs, managed_handlers.cancel)
    service.handle(managed.RetryManagedJob, partial(managed_handlers.retry, blueprints))
    service.handle(pools.ApplyPool, pool_handlers.apply)
    service.handle(pools.RemovePool, pool_handlers.remove)

    service.answer_from_database(GetJob, queries.get_job)
    service.answer_from_database(ListJobs, queries.list_jobs)
    service.answer_from_database(ListClusterGpus, queries.list_cluster_gpus)
    service.answer_from_database(managed.GetManagedJob, managed_queries.get_job)
    service.answer_from_database(managed.ListManagedJobs, managed_listing.list_jobs)
    service.answer_from_database(managed.SummariseManagedJobs, managed_listing.summarise)
    service.answer_from_database(managed.ListTasks, partial(managed_queries.list_tasks, blueprints))
    service.answer_from_database(managed.GetTask, partial(managed_queries.get_task, blueprints))
    service.answer_from_database(job_views.GetJobGraph, partial(views.get_graph, blueprints))
    service.answer_from_database(job_views.GetTimeline, partial(views.get_timeline, blueprints))
    service.answer_from_database(managed.ReadJournal, journal.read)
    service.answer_from_database(pools.GetPool, pool_queries.get_pool)
    service.answer_from_database(pools.ListPools, pool_queries.list_pools)
    service.answer_from_database(pools.GetSetupLog, pool_queries.get_setup_log)
    service.answer_from_database(ListJobManifests, needed_uploads.list_manifests)
    service.answer_from_database(ListJobsVolumes, volume_needs.list_needs)
    service.answer_from_database(ListBucketJobs, bucket_needs.list_jobs)

    service.reconcile(QUEUE, QueueReconciler(service, config))
    pool_keeper = PoolReconciler(service, config, blueprints)
    jobs = ManagedReconciler(service, config, blueprints, pool_keeper)
    service.reconcile(MANAGED, jobs, limit=_AT_ONCE)
    service.reconcile(POOL, pool_keeper, limit=_AT_ONCE)
    run_callback = partial(callbacks.run_next, service, blueprints)
    service.reconcile(CALLBACK, run_callback, limit=callbacks.AT_ONCE)
    service.every(comparing.SECONDS, "comparison of notes", comparing.Comparer(service))
    metrics.serve(service, config)
    return service
