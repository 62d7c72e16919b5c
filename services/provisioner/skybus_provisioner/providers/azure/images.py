"""The image that a node boots. Pure."""

import re

from skybus_provisioner.providers.azure.api import Json
from skybus_provisioner.providers.azure.settings import AzureSettings
from skybus_provisioner.providers.azure.sizes import Size
from skybus_provisioner.providers.protocol import NodeRequest, Rejected
from skybus_provisioner.providers.vm import sites
from skybus_shared import fit

# Editions of Microsoft's HPC image, by the sizes whose GPUs they drive.
WITH_DRIVER = {
    "*_MI300X_*": "2404-rocm",
    "*_ND40rs_v2": "2204-v100",
    **dict.fromkeys(("*_T4_*", "*_A100_*", "*_H100_*", "*_H200_*", "*_ND96asr_*"), "2404"),
}
_FORMS = "PUBLISHER:OFFER:SKU:VERSION, /CommunityGalleries/GALLERY/Images/NAME or a resource's id"


def reference(request: NodeRequest, settings: AzureSettings, size: Size) -> Json:
    has_gpus = bool(request.machine.accelerators) or "_MI300X_" in size.name
    named = sites.image_for(request, settings, "gpu" if has_gpus else "cpu")
    if named == "gpu" and has_gpus:
        named = _with_driver(request, size)
    elif named in ("cpu", "gpu"):
        edition = "-arm64" if size.is_arm else "-gen1" if size.is_first_generation else ""
        named = f"Canonical:ubuntu-24_04-lts:server{edition}:latest"
    if re.fullmatch(r"[-\w.]+(:[-\w.]+){3}", named):
        return dict(zip(("publisher", "offer", "sku", "version"), named.split(":"), strict=True))
    if named.lower().startswith("/communitygalleries/"):
        return {"communityGalleryImageId": named}
    if named.lower().startswith("/subscriptions/"):
        return {"id": named}
    raise Rejected(f"image {named[:200]!r} is not like {_FORMS}")


def _with_driver(request: NodeRequest, size: Size) -> str:
    for sizes, edition in WITH_DRIVER.items():
        if fit.is_named(sizes, size.name):
            return f"microsoft-dsvm:ubuntu-hpc:{edition}:latest"
    mend = "name one in image_id, or in azure.images"
    cause = f"no public image has the driver for {sites.model_of(request.machine)}: {mend}"
    raise Rejected(cause, scope="machine_type")
