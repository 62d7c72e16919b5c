"""The table in clouds.md, from what the providers declare."""

import re
from importlib.metadata import entry_points
from pathlib import Path

from docs.generator.markdown import table
from skybus_provisioner.providers.protocol import Provider
from skybus_provisioner.providers.vm.provider import VmProvider

PAGE = Path(__file__).parents[1] / "clouds.md"
_HEADS = (
    *("Cloud", "`infra`, extra", "Stop", "Spot", "Several nodes", "Ports", "Volumes"),
    *("`image_id`", "Ends its own bill"),
)
_BLOCK = re.compile(r"(<!-- make docs -->\n)(\|.*\n)*")


def _row_of(provider: type[VmProvider]) -> list[str]:
    can = provider.abilities

    def cell(ability: str, word: str = "Yes") -> str:
        setting = provider.unlocked_by.get(ability)
        return word if getattr(can, ability) else f"{word}, with `{setting}`" if setting else ""

    limits = ["not spot"] * (can.spot and not can.stops_spot)
    limits += ["not all types"] * bool(can.stops_except)
    images = ["Machine" * ("image_id" in can.settings), cell("containers", "container")]
    cells = [
        f"[{provider.title}]({provider.name}.md)",
        f"`{provider.name}`",
        cell("stops", ", ".join(["Yes", *limits])),
        cell("spot"),
        "Yes" if can.max_nodes is None else f"Up to {can.max_nodes}" * (can.max_nodes > 1),
        ("At launch" if can.fixed_ports else "Yes") * ("ports" in can.settings),
        ", ".join(f"`{kind.type}`" for kind in can.volumes),
        "; ".join(filter(None, images)).capitalize(),
        cell("ends_own_bill"),
    ]
    return [each or "No" for each in cells]


def our_providers() -> dict[str, type[Provider]]:
    points = sorted(entry_points(group="skybus.providers"), key=lambda point: point.name)
    return {each.name: each.load() for each in points if each.module.startswith("skybus_")}


def our_clouds() -> list[type[VmProvider]]:
    return [each for each in our_providers().values() if issubclass(each, VmProvider)]


def page() -> str:
    before, marker, _, after = _BLOCK.split(PAGE.read_text(encoding="utf-8"))
    return f"{before}{marker}{table(_HEADS, sorted(map(_row_of, our_clouds())))}\n{after}"
