"""Small markets of the tests' own, and plans on them."""

from datetime import UTC, datetime, timedelta
from importlib.metadata import entry_points

from skybus_gateway.translation.submissions import demand_of
from skybus_optimizer.catalog.price_list import parse
from skybus_optimizer.market import Market
from skybus_optimizer.planning import make_plan
from skybus_shared import spec
from skybus_shared.contracts.placement import ProviderStatus
from skybus_shared.contracts.plans import MakePlan, TaskDemand
from skybus_shared.contracts.prices import PriceListInfo
from skybus_shared.runtime.price_config import Prices

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HEADER = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,"
    "AvailabilityZone\n"
)


def listed(cloud, content, zones=None, age=timedelta(hours=1)):
    prices, report = parse(cloud, content, zones)
    assert (report.error, report.bad_rows) == (None, [])
    return PriceListInfo(cloud=cloud, origin="import", dated=NOW - age, rows=report.rows), prices


def with_installed(providers, clouds):
    """The provisioner also tells what its providers can do that have no credentials."""
    points = entry_points(group="skybus.providers")
    others = sorted(points.names.intersection(clouds) - {each.name for each in providers})
    off = {"enabled": False, "detail": "no credentials"}
    able = {name: getattr(points[name].load(), "abilities", None) for name in others}
    return [*providers, *(ProviderStatus(name=n, abilities=a, **off) for n, a in able.items() if a)]


def market_of(providers=(), marks=(), settings=None, **tables):
    lists = {
        cloud: listed(cloud, (text if "Price" in text else HEADER + text).encode())
        for cloud, text in tables.items()
    }
    return Market(with_installed(providers, lists), lists, Prices(**settings or {}), marks)


def plan(market, text, clouds=(), minimize="cost", for_launch=False):
    """By default over every cloud with a list. `clouds=None` is over those that are enabled."""
    workload = spec.load(text).workload
    tasks = [
        TaskDemand(
            **dict(demand_of(task, None, connected=workload.is_connected)),
            name=task.name,
            after=after,
        )
        for task, after in zip(workload.tasks, workload.dependencies(), strict=True)
    ]
    query = MakePlan(
        owner="o",
        workspace="w",
        tasks=tasks,
        minimize=minimize,
        clouds=None if clouds is None else list(clouds),
        for_launch=for_launch,
        providers=[],
    )
    return make_plan(query, market, NOW, widen=True)


def place(market, resources, **options):
    return plan(market, f"resources: {resources}", **options).tasks[0]
