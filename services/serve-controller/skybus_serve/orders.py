"""The commands that get a replica its cluster and its job. Pure."""

from skybus_serve.records import Member, Record
from skybus_shared.contracts.clusters import Cluster, KeepCluster
from skybus_shared.contracts.jobs import SubmitJob
from skybus_shared.contracts.placement import Demand

KEEPER = "service "  # In `managed_by`, before the service's name.


def for_cluster(record: Record, member: Member) -> KeepCluster:
    mould, departure = record.revisions[member.recipe].mould, member.departure
    return KeepCluster(
        **record.published.ownership(),
        id=member.cluster_id,
        name=member.cluster,
        managed_by=KEEPER + record.published.name,
        demand=_demand(mould.demand, member),
        retry_until_up=True,
        free_only=record.revisions[member.revision].free_only,
        registry=mould.registry,
        hooks=mould.hooks,
        released=departure.why if departure and departure.is_released else None,
        purge=bool(departure and departure.purge),
    )


def for_job(record: Record, member: Member, cluster: Cluster) -> SubmitJob:
    recipe = record.revisions[member.recipe]
    demand, program = _demand(recipe.mould.demand, member), recipe.mould.program
    twins = {f"{prefix}_SERVE_REPLICA_ID": str(member.id) for prefix in ("SKYPILOT", "SKYBUS")}
    return SubmitJob(
        **record.published.ownership(),
        uid=member.job_uid,
        name=record.published.name,
        cluster_name=cluster.name,
        cluster=cluster,
        resources=demand.resources,
        num_nodes=demand.num_nodes,
        priority=0,
        program=program.model_copy(update={"envs": program.envs | twins, "port": recipe.port}),
        sets_up=True,
        managed_by=cluster.managed_by,
    )


def _demand(written: Demand, member: Member) -> Demand:
    demand = written.model_copy(update={"spread": member.spread})
    if member.market == "as_written":
        return demand
    spot = member.market == "spot"
    alike = [each for each in demand.resources if each.use_spot == spot]
    return demand.model_copy(update={"resources": alike}) if alike else demand.buying(spot=spot)
