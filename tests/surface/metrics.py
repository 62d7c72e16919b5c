"""The series that dashboards and alert rules can name."""

from importlib import import_module
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from skybus_provisioner.utilisation import series
from skybus_serve.balancer.metrics import TrafficCollector

ROOT = Path(__file__).parents[2]
# By their files. They make their families anew for each scrape.
COLLECTORS = {
    "utilisation/series.py": lambda: series.families([], 0),
    "balancer/metrics.py": TrafficCollector(list).collect,
}


def metrics():
    for package in *ROOT.glob("shared/skybus_*"), *ROOT.glob("services/*/skybus_*"):
        for file in package.rglob("*.py"):
            source = file.read_text(encoding="utf-8")
            if "MetricFamily(" in source:
                for family in COLLECTORS["/".join(file.parts[-2:])]():
                    yield from of_family(family, family._labelnames)
            if "prometheus_client" in source:
                name = ".".join(file.relative_to(package.parent).with_suffix("").parts)
                for thing in vars(import_module(name)).values():
                    if isinstance(thing, MetricWrapperBase):
                        yield from of_family(*thing.describe(), thing._labelnames)


def of_family(family, labels):
    name = family.name + "_total" * (family.type == "counter")
    yield f"{name}: {family.type}"
    yield from (f"{name} by {label}" for label in labels)
