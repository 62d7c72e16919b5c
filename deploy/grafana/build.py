"""Builds Grafana's JSON in dashboards/ from sources/, with Grafana's own typed builders."""

import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import yaml
from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model
from pydantic import BaseModel, ConfigDict

HERE = Path(__file__).parent
_SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
_COLUMNS = 24
_NOW = common.ReduceDataOptions().calcs(["lastNotNull"])


class Panel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str
    kind: Literal["number", "bars", "lines", "stack"] = "lines"  # The first two show the present.
    about: str
    unit: str = "short"
    colours: dict[float, str] = {}  # From each value upwards. Below them all, it is `base`.
    base: str = "green"
    queries: dict[str, str]  # By legend.


class Board(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str
    about: str
    hours: int = 6
    filters: dict[str, str] = {}  # For each label, a metric that has its values.
    rows: dict[str, list[Panel]]


def build(source: Path) -> str:
    board = Board.model_validate(yaml.safe_load(source.read_text()))
    others = dashboard.DashboardLink("Skybus").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"Skybus: {board.title}")
        .uid(f"skybus-{source.stem}")
        .description(board.about)
        .tags(["skybus"])
        .link(others.tags(["skybus"]).keep_time(True).include_vars(True))
        .time(f"now-{board.hours}h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
        )
    )
    for label, metric in board.filters.items():
        built.with_variable(_filter(label, metric))
    for title, panels in board.rows.items():
        built.with_row(dashboard.Row(title))
        for is_number, group in groupby(panels, lambda panel: panel.kind == "number"):
            alike = list(group)
            abreast = len(alike) if is_number else 2 if len(alike) % 3 else 3
            for panel in alike:
                built.with_panel(
                    _panel(panel).span(_COLUMNS // abreast).height(4 if is_number else 8)
                )
    document = json.loads(JSONEncoder().encode(built.build()))
    del document["links"][0]["placement"]  # The builder would put them away in a menu.
    return _one_panel_a_line(document)


def _filter(label: str, metric: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({metric}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def _panel(panel: Panel) -> stat.Panel | bargauge.Panel | timeseries.Panel:
    built: stat.Panel | bargauge.Panel | timeseries.Panel
    if panel.kind == "number":
        built = stat.Panel().reduce_options(_NOW).graph_mode(kinds.BigValueGraphMode.NONE)
    elif panel.kind == "bars":
        built = bargauge.Panel().reduce_options(_NOW).orientation(kinds.VizOrientation.HORIZONTAL)
        [name] = panel.queries  # As a legend alone, it would not be shown on a lone bar.
        built.display_name(re.sub(r"\{\{(\w+)\}\}", r"${__field.labels.\1}", name))
    else:
        is_stack = panel.kind == "stack"
        stacking = kinds.StackingMode.NORMAL if is_stack else kinds.StackingMode.NONE
        legend = common.VizLegendOptions().show_legend(True).placement(kinds.LegendPlacement.BOTTOM)
        built = (
            timeseries.Panel()
            .stacking(common.StackingConfig().mode(stacking))
            .fill_opacity(40 if is_stack else 0)
            .legend(legend.display_mode(kinds.LegendDisplayMode.LIST))
            .tooltip(common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI))
        )
    for letter, (name, expression) in zip("ABCDEFGH", panel.queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(" ".join(expression.split()))
        query.legend_format(name)
        built.with_target(query.instant() if panel.kind in ("number", "bars") else query.range())
    steps = [model.Threshold(color=panel.base if panel.colours else "blue")]
    steps += [model.Threshold(value, colour) for value, colour in panel.colours.items()]
    built.thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    built.no_value("None")
    if panel.unit == "percentunit" and panel.kind == "bars":
        built.max(1)
    return (
        built.title(panel.title)
        .description(panel.about)
        .datasource(_SOURCE)
        .unit(panel.unit)
        .min(0)
    )


def _one_panel_a_line(board: dict[str, Any]) -> str:
    """Which keeps the files, and changes to them, short."""
    panels = [panel | {"id": number} for number, panel in enumerate(board.pop("panels"), 1)]
    head = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in board.items())
    return "{\n" + head + '"panels": [\n' + ",\n".join(map(json.dumps, panels)) + "\n]\n}\n"


if __name__ == "__main__":
    for path in sorted(HERE.glob("sources/*.yaml")):
        (HERE / "dashboards" / f"{path.stem}.json").write_text(build(path))
