"""Wires the provisioner together."""

from functools import partial
from pathlib import Path

from skybus_provisioner import (
    assignments,
    capacity,
    changes,
    handlers,
    history,
    managed,
    metrics,
    needed_uploads,
    ports,
    queries,
    remembering,
    saves,
    strays,
)
from skybus_provisioner.buckets import wiring as buckets
from skybus_provisioner.budgets import queries as budget_queries
from skybus_provisioner.budgets import reconciler as budget_reconciler
from skybus_provisioner.links.reconciler import LinkReconciler
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.reconciler import ClusterReconciler, wake_on_news
from skybus_provisioner.records import BUDGET, CLUSTER, LINK
from skybus_provisioner.sweeper import Sweeper
from skybus_provisioner.volumes import wiring as volumes
from skybus_shared.contracts import budgets, clusters, inventory
from skybus_shared.contracts.attempts import AssignAttempt, ListStandings
from skybus_shared.contracts.capacity import GetCapacity
from skybus_shared.contracts.job_views import ListLaunches
from skybus_shared.contracts.jobs import JobEvent
from skybus_shared.contracts.placement import CheckProviders, UsePlan
from skybus_shared.contracts.uploads import ListProvisionerManifests
from skybus_shared.runtime.objects import open_store
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings

MAX_LINKS = 20_000  # In one process.
MAX_CLUSTERS_AT_ONCE = 500  # A launch on a cloud spends most of a minute waiting.


def build_app(settings: Settings) -> Service:
    service = Service("provisioner", settings, migrations=Path(__file__).parent / "migrations")
    providers = Providers(settings)
    objects = open_store(settings)
    sweeper = Sweeper(service, providers)
    metrics.start_at_zero(providers.installed)

    service.handle(clusters.LaunchCluster, partial(handlers.launch_cluster, providers))
    service.handle(clusters.KeepCluster, managed.keep_cluster)
    service.handle(clusters.StartCluster, handlers.start_cluster)
    service.handle(clusters.StopCluster, handlers.stop_cluster)
    service.handle(clusters.TerminateCluster, handlers.terminate_cluster)
    service.handle(clusters.SetAutostop, handlers.set_autostop)
    service.handle(clusters.WithdrawLaunch, handlers.withdraw_launch)
    service.handle(clusters.ExpectJob, handlers.expect_job)
    service.handle(UsePlan, partial(handlers.use_plan, providers))
    service.handle(AssignAttempt, assignments.assign_attempt)
    service.handle(JobEvent, handlers.note_job)

    service.answer_from_database(clusters.GetCluster, queries.get_cluster)
    service.answer_from_database(ListStandings, assignments.list_standings)
    service.answer_from_database(clusters.ListHookRuns, queries.list_hook_runs)
    service.answer_from_database(clusters.ListClusters, queries.list_clusters)
    service.answer_from_database(clusters.ReadProvisionLog, queries.read_provision_log)
    service.answer_from_database(inventory.GetHistory, queries.get_history)
    service.answer_from_database(ListLaunches, history.list_launches)
    service.answer_from_database(inventory.ListStrays, queries.list_strays)
    service.answer_from_database(inventory.ListUsage, changes.list_usage)
    service.answer_from_database(inventory.ListStints, changes.list_stints)
    service.answer_from_database(budgets.ListBudgets, budget_queries.list_budgets)
    service.answer_from_database(inventory.CountAgents, queries.count_agents)
    service.answer_from_database(ListProvisionerManifests, needed_uploads.list_manifests)
    service.answer(inventory.SettleStrays, partial(strays.settle, service, sweeper))
    service.answer(budgets.SetBudget, partial(budget_queries.set_budget, service))
    service.answer(budgets.DeleteBudget, partial(budget_queries.delete_budget, service))
    service.answer(inventory.ListSimInstances, partial(queries.list_sim_instances, providers))
    service.answer(inventory.PreemptSimInstances, partial(queries.preempt, providers))
    service.answer(clusters.ListEndpoints, partial(ports.list_endpoints, service, providers))
    service.answer(CheckProviders, partial(queries.check_providers, providers))
    service.answer(GetCapacity, partial(capacity.get_capacity, service, providers))

    saves.serve(service, objects)
    lender = buckets.serve(service, providers, objects)
    volumes.serve(service, providers)
    service.reconcile(CLUSTER, ClusterReconciler(service, providers), limit=MAX_CLUSTERS_AT_ONCE)
    service.reconcile(LINK, LinkReconciler(service, providers, objects, lender), limit=MAX_LINKS)
    service.reconcile(BUDGET, budget_reconciler.reconcile, limit=4)
    service.before_scrape(partial(metrics.set_gauges, service))
    service.repeat("news", partial(wake_on_news, service, providers))
    service.repeat("sweep", sweeper.step)
    memory = remembering.Memory(service)
    service.on_start(memory.recall)
    service.every(remembering.COMPARE_SECONDS, "providers' files", memory.compare)
    return service
