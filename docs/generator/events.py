"""reference/events.md, from the events' contracts."""

from collections.abc import Iterator

from docs.generator.markdown import code, described, document, table
from skybus_shared.contracts.base import Event
from skybus_shared.contracts.events import catalogue

_ABOUT = (
    "Every type of event, as `skybus.NOUN.VERB`. [Events](../events.md) says how to read them, and "
    "`skybus events asyncapi` gives the type of each field. A verb in lower case may be the "
    "entity's new status; `changed` is any change that has no other verb."
)


def page() -> str:
    attributes = [
        (f"`{name}`", described(f"Event.{name}", field.description))
        for name, field in Event.model_fields.items()
        if name not in ("owner", "workspace")
    ]
    attributes += [("`owner`, `workspace`", "Whose the entity is, and where.")]
    attributes += [("`data`", "The entity's whole state, as the API shows it.")]
    blocks = [_ABOUT, table(("Attribute", "Meaning"), attributes)]
    return document("Event reference", blocks + [b for e in catalogue() for b in _blocks(e)])


def _blocks(event: type[Event]) -> Iterator[str]:
    yield f"## {event.noun}"
    yield described(event.__name__, event.__doc__)
    data = event.model_fields["data"].annotation
    fields = [*data.model_fields, *data.model_computed_fields]
    verbs = (each.rpartition(".")[2] for each in event.types)
    yield f"- Verbs: {code(verbs)}\n- `data` (`{event.schema_name}`): {code(fields)}"
