"""Expands `any_of`, `ordered` and lists of accelerators into one `Resources` each."""

from skybus_shared.spec.checking import check
from skybus_shared.spec.errors import Invalid
from skybus_shared.spec.infra import split_infra
from skybus_shared.spec.report import Report
from skybus_shared.spec.resources import Resources
from skybus_shared.spec.task import Task
from skybus_shared.spec.tree import Map, Mark, Seq, weigh
from skybus_shared.spec.values import scalar

MAX_ALTERNATIVES = 512

_PLACE = ("cloud", "region", "zone")
_RENAMED = {"gpus": "accelerators", "spot_recovery": "job_recovery"}


def expand(written: Map, flags: Map, report: Report) -> tuple[list[Resources], bool]:
    """The distinct alternatives, and whether their order is a preference."""
    outer, flags = _normalise(written, report), _normalise(flags, report)
    key, entries = _take_entries(outer, report)
    listed = isinstance(outer.get("accelerators"), Seq)
    if key and len(_each_accelerator(outer)) > 1 and (listed or key == "ordered"):
        report.refuse(
            outer.marks["accelerators"],
            f"resources: these accelerators cannot be combined with '{key}'",
            f"Give each entry of '{key}' its own accelerators.",
            "resources.accelerators",
        )
    found: dict[str, Resources] = {}
    count = 0
    for entry in entries or [Map(outer.mark)]:
        merged = _overlay(outer, _normalise(entry, report)).overlaid(flags)
        for accelerator in _each_accelerator(merged):
            if (count := count + 1) > MAX_ALTERNATIVES:
                report.abort(outer.mark, f"resources: more than {MAX_ALTERNATIVES} alternatives")
            alternative = merged.overlaid(accelerator)
            report.spend(weigh(alternative) + _port_weight(alternative), outer.mark)
            if resources := check(Resources, alternative, report, (Task, "resources")):
                found[resources.model_dump_json()] = resources
    alternatives = list(found.values())
    recoveries = [r.job_recovery for r in alternatives if r.job_recovery]
    if any(recovery != recoveries[0] for recovery in recoveries):
        report.refuse(
            outer.mark,
            "resources: job_recovery differs between the alternatives",
            f"Write it once, outside '{key}'.",
            "resources.job_recovery",
        )
    return alternatives, key == "ordered" or (listed and not key and "accelerators" not in flags)


def _port_weight(alternative: Map) -> int:
    """One text can hold a long list of ports."""
    return weigh("") * str(alternative.get("ports")).count(",")


def _take_entries(outer: Map, report: Report) -> tuple[str | None, list[Map]]:
    given = {key: value for key in ("any_of", "ordered") if (value := outer.pop(key, None))}
    if len(given) > 1:
        mark = outer.marks["ordered"]
        report.refuse(mark, "resources: 'any_of' and 'ordered' cannot be combined", "Keep one.")
    for key, entries in given.items():
        if isinstance(entries, Seq) and all(isinstance(entry, Map) for entry in entries):
            return key, entries
        report.refuse(
            outer.marks[key],
            f"resources.{key}: expected a list of maps",
            "Start each entry with a dash, as in '- infra: aws'.",
            f"resources.{key}",
        )
    return None, []


def _normalise(written: Map, report: Report) -> Map:
    """Rewrite the other spellings, so that layers which use different ones still overlay."""
    layer = written.overlaid()
    for old, new in _RENAMED.items():
        if old in layer:
            if layer.get(new) is not None:
                report.refuse(layer.marks[old], f"'{old}' is another name for '{new}'", "Keep one.")
            layer.put(new, layer.pop(old), layer.marks[old])
    if "infra" not in layer:
        return layer
    infra, mark = layer.pop("infra"), layer.marks["infra"]
    clashes = [key for key in _PLACE if layer.get(key) is not None]
    try:
        if infra is not None and clashes:
            other = layer.marks[clashes[0]].flag or f"'{clashes[0]}'"
            raise Invalid(f"cannot be used with {other}", "Write infra as cloud/region/zone.")
        place = split_infra("*" if infra is None else scalar(infra))
    except Invalid as error:
        cause = str(error) if mark.flag else f"resources.infra: {error}"
        report.refuse(mark, cause, error.suggestion, "resources.infra")
        return layer
    if not clashes:
        for key, value in zip(_PLACE, place, strict=True):
            layer.put(key, value, mark)
    return layer


def _overlay(outer: Map, entry: Map) -> Map:
    merged = outer.overlaid(entry)
    if isinstance(outer.get("labels"), Map) and isinstance(entry.get("labels"), Map):
        merged["labels"] = outer["labels"].overlaid(entry["labels"])
    return merged


def _each_accelerator(layer: Map) -> list[Map]:
    """A layer for each accelerator that this one names."""
    value = layer.get("accelerators")
    choices: list[tuple[object, Mark]]
    if isinstance(value, Seq):
        choices = list(zip(value, value.marks, strict=True))
    elif isinstance(value, Map):
        choices = [({name: count}, value.marks[name]) for name, count in value.items()]
    else:
        return [Map(layer.mark)]
    layers = []
    for choice, mark in choices[: MAX_ALTERNATIVES + 1] or [(None, layer.mark)]:
        layers.append(Map(mark))
        layers[-1].put("accelerators", choice, mark)
    return layers
