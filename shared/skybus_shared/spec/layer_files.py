"""Reads a client's file of settings: the user's, a project's, or one named by `--config`."""

from skybus_shared.spec.checking import dotted
from skybus_shared.spec.errors import did_you_mean
from skybus_shared.spec.layers import Settings, settings_in
from skybus_shared.spec.reader import read_documents
from skybus_shared.spec.report import Report
from skybus_shared.spec.task_config import SETTINGS
from skybus_shared.spec.tree import Map, Mark

_NOT_A_CLIENTS = "A client's file holds only what a task's `config` may."


def load_layer(source: bytes, *, filename: str, has_more: bool) -> tuple[Settings, list[str]]:
    """Returns warnings too, and raises SpecError.

    A file that `has_more`, as a server's or SkyPilot's does, has its other keys left out.
    """
    report = Report(filename)
    tree = _one_document(source, report)
    settings = settings_in(_without_others(tree, report) if has_more else tree, report)
    if settings is None or report.problems:
        raise report.error()
    return settings, [warning.render(filename) for warning in report.warnings]


def load_workspace(source: bytes, *, filename: str) -> str | None:
    """Only `active_workspace`, whatever else the file holds."""
    report = Report(filename)
    tree, alone = _one_document(source, report), Map(Mark(1))
    if "active_workspace" in tree:
        alone.put("active_workspace", tree["active_workspace"], tree.marks["active_workspace"])
    settings = settings_in(alone, report)
    if settings is None or report.problems:
        raise report.error()
    return settings.get("active_workspace")


def _one_document(source: bytes, report: Report) -> Map:
    tree, *others = read_documents(source, report) or [Map(Mark(1))]
    if others:
        report.abort(others[0].mark, "expected one document", "Remove the '---' line.")
    return tree


def _without_others(tree: Map, report: Report) -> Map:
    kept = tree.overlaid()
    left_out: list[tuple[tuple[str, ...], Mark]] = []
    for name, section in tree.items():
        if name not in SETTINGS:
            del kept[name]
            left_out.append(((name,), tree.marks[name]))
        elif isinstance(section, Map) and SETTINGS[name]:
            kept[name] = section.overlaid()
            for key in (key for key in section if key not in SETTINGS[name]):
                del kept[name][key]
                left_out.append(((name, key), section.marks[key]))
    if left_out:
        names = [dotted(path) for path, _ in left_out[:10]]
        more = f" and {len(left_out) - 10} more" if left_out[10:] else ""
        guesses = (
            did_you_mean(path[-1], SETTINGS[path[0]] if path[1:] else SETTINGS)
            for path, _ in left_out[:10]
        )
        hint = " ".join([_NOT_A_CLIENTS, *filter(None, guesses)])
        report.warn(left_out[0][1], f"ignoring {', '.join(names)}{more}", hint)
    return kept
