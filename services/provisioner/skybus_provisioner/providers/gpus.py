"""A machine's GPUs, as nvidia-smi lists them."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from skybus_provisioner.providers.protocol import ProviderError
from skybus_shared.contracts.placement import Host

QUERY = ("--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits")
NO_DRIVER_OR_DEVICE = (6, 9, 12)  # Exit codes of nvidia-smi on a machine with no usable GPU.
_BRANDS = ("NVIDIA", "TESLA", "GEFORCE", "AMD", "INSTINCT")
_TWO_SIZES = {"A100": ("80", "A100-80GB"), "V100": ("32", "V100-32GB")}


class Gpu(NamedTuple):
    device: str
    model: str
    memory: float | None = None


def discover(environ: Mapping[str, str]) -> list[Gpu]:
    """What nvidia-smi lists, less what the user's CUDA_VISIBLE_DEVICES hides."""
    program = shutil.which("nvidia-smi", path=environ.get("PATH"))
    if program is None:
        return []
    try:
        listing = subprocess.run(
            [program, *QUERY], capture_output=True, text=True, env=environ, timeout=20
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProviderError(f"nvidia-smi failed: {error}") from None
    if listing.returncode in NO_DRIVER_OR_DEVICE:
        return []
    if listing.returncode:
        raise ProviderError(f"nvidia-smi failed: {(listing.stdout + listing.stderr).strip()[:200]}")
    return parse(listing.stdout, environ.get("CUDA_VISIBLE_DEVICES"))


def parse(listing: str, visible: str | None) -> list[Gpu]:
    allowed = None if visible is None else [word.strip() for word in visible.split(",")]
    gpus = []
    for line in listing.splitlines():
        fields = [field.strip() for field in line.split(",")]
        if len(fields) != 4 or not fields[0].isdigit():
            continue
        index, uuid, product, mebibytes = fields
        if allowed is None or any(
            word == index or (word.startswith("GPU-") and uuid.startswith(word)) for word in allowed
        ):
            memory = round(int(mebibytes) / 1024, 1) if mebibytes.isdigit() else None
            gpus.append(Gpu(index, model_name(product), memory))
    return gpus


def numbered(counts: Mapping[str, int]) -> list[Gpu]:
    models = [model for model, count in counts.items() for _ in range(count)]
    return [Gpu(str(device), model) for device, model in enumerate(models)]


def one_for_each_model(host: Host, found: list[Gpu], free: list[Gpu]) -> list[Host]:
    return [
        host.model_copy(
            update={
                "accelerators": {model: sum(gpu.model == model for gpu in found)},
                "free_gpus": sum(gpu.model == model for gpu in free),
                "gpu_memory": memory,
                "gpu_vendor": "nvidia" if memory else None,
            }
        )
        for model, memory in {gpu.model: gpu.memory for gpu in found}.items()
    ] or [host]


def model_name(product: str) -> str:
    """The name that task files use: "NVIDIA H100 80GB HBM3" is H100."""
    words = [w for w in re.split(r"[ _-]+", product) if w and w.upper() not in _BRANDS]
    if not words:
        return product
    if words[0].upper() in ("RTX", "GTX", "QUADRO", "TITAN"):
        return "".join(word for word in words if word.upper() != "GENERATION")
    size, larger = _TWO_SIZES.get(words[0], (None, None))
    return larger if larger and f"{size}GB" in words else words[0]
