"""The `runpod` section of config.yaml, and what is saved of a pod before its launch."""

from typing import Annotated

from skybus_provisioner.providers.remote.ssh_target import shaped
from skybus_provisioner.providers.vm import container
from skybus_provisioner.providers.vm.settings import Name, VmSettings
from skybus_provisioner.providers.vm.sites import Site

USUAL_IMAGE = "runpod/base:1.0.2-ubuntu2204"
CudaVersion = Annotated[str, shaped(r"\d{1,3}\.\d{1,3}", 'a version in quotes, such as "12.8"')]


class RunPodSettings(VmSettings):
    heeded = "images", "unclaimed_seconds"

    profile: Name | None = None
    """A table of `config.toml`, in place of all other keys."""
    min_cuda_version: CudaVersion | None = None
    """In quotes, as `"12.8"`. Hosts with an older driver are not taken."""
    ssh_user: str = container.USER

    @property
    def url(self) -> str:
        return self.endpoint or "https://api.runpod.io"


class PodSite(Site):
    has_usual_image: bool = True
    may_have_login: bool = False
