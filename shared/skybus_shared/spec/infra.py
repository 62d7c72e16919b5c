"""Where a task may run: cloud names and the cloud/region/zone notation."""

from functools import cache

from skybus_shared.spec.errors import Invalid, did_you_mean, quote

CLOUDS = (
    *("aws", "azure", "cudo", "do", "fluidstack", "gcp", "hyperbolic", "ibm", "kubernetes"),
    *("lambda", "local", "mithril", "nebius", "oci", "paperspace", "primeintellect", "runpod"),
    *("scp", "seeweb", "shadeform", "sim", "slurm", "ssh", "vast", "verda", "vsphere", "yotta"),
)
_ALIASES = {"k8s": "kubernetes", "digitalocean": "do"}
_STORAGE_ONLY = ("cloudflare", "coreweave", "huggingface", "vastdata")


@cache
def installed_providers() -> frozenset[str]:
    from importlib.metadata import entry_points  # Slow to import, and slower to call.

    return frozenset(entry.name.lower() for entry in entry_points(group="skybus.providers"))


def wildcard(text: str | None) -> str | None:
    return None if text is None or text.strip() in ("", "*") else text.strip()


def cloud_name(text: str | None) -> str | None:
    if (text := wildcard(text)) is None:
        return None
    name = _ALIASES.get(text.lower(), text.lower())
    if name in CLOUDS or name in installed_providers():
        return name
    if name in _STORAGE_ONLY:
        raise Invalid(f"{name} offers storage only", "Name it as a 'store' in file_mounts.")
    known = sorted({*CLOUDS, *installed_providers()})
    hint = did_you_mean(name, [*known, "k8s"]) or f"The clouds are {', '.join(known)}."
    if "/" in name:
        hint = "To give a region too, use 'infra'."
    raise Invalid(f"unknown cloud {quote(text)}", hint)


def split_infra(text: str) -> tuple[str | None, str | None, str | None]:
    first, _, rest = text.strip().strip("/").partition("/")
    cloud = cloud_name(first)
    if cloud == "kubernetes":  # A context's name may hold slashes.
        return cloud, wildcard(rest), None
    region, _, zone = rest.partition("/")
    if "/" in zone:
        raise Invalid(f"{quote(text)} has too many parts", "Write cloud/region/zone.")
    return cloud, wildcard(region), wildcard(zone)
