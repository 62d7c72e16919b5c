"""The `metrics` section of config.yaml."""

from pydantic import Field

from skybus_shared.runtime.config_values import (
    Section,
)


class Metrics(Section):
    sample_seconds: float = Field(default=15, ge=0.1, le=3600)
    """Between a node's samples."""
    keep_days: float = Field(default=30, ge=0, le=3650)
    """How long they are kept after a node's last. 0 keeps none."""
    idle_gpu_percent: float = Field(default=5, ge=0, le=100)
    """A GPU below this is not in use. 0 switches the events off."""
    idle_gpu_seconds: float = Field(default=1800, ge=0.1, le=365 * 86_400)
    """How long it must stay so before `gpu.idle` is sent."""
    max_named: int = Field(default=100, ge=0, le=10_000)
    """How many clusters, pools and services get series under their own names, of each."""
