"""The `limits` section of config.yaml. Rates and counts hold for each gateway replica."""

from pydantic import Field

from skybus_shared.runtime.config_values import (
    Section,
)

MAX_FRAME_KIB = 4096  # The HTTP server reads this much before the gateway can refuse a frame.


class Limits(Section):
    body_mib: int = Field(default=4, ge=1, le=64)
    """A call's body, but for uploads."""
    upload_file_gib: float = Field(default=256, gt=0, le=5000)
    """One uploaded file."""
    frame_kib: int = Field(default=1024, ge=64, le=MAX_FRAME_KIB)
    """A WebSocket frame. The SDK sends 64."""
    calls_per_second: float = Field(default=200, ge=0.001, le=1e6)
    """A user's calls, once the burst is spent."""
    call_burst: int = Field(default=5000, ge=1, le=10**9)
    """How many a user may make at once."""
    failures_per_second: float = Field(default=5, ge=0.001, le=1e6)
    """An address's failures to authenticate, once the burst is spent."""
    failure_burst: int = Field(default=1000, ge=1, le=10**9)
    """How many it may have at once."""
    open_calls: int = Field(default=1000, ge=1, le=10**6)
    """A user's calls in progress, but for streams."""
    open_streams: int = Field(default=1000, ge=1, le=10**6)
    """A user's open logs, events, downloads, tunnels and SSH connections."""
