"""The `limits` section of config.yaml. Rates and counts hold for each gateway replica."""

from pydantic import BaseModel, ConfigDict, Field

MAX_FRAME_KIB = 4096  # The HTTP server reads this much before the gateway can refuse a frame.


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    body_mib: int = Field(default=4, ge=1, le=64)
    upload_file_gib: float = Field(default=256, gt=0, le=5000)
    frame_kib: int = Field(default=1024, ge=64, le=MAX_FRAME_KIB)  # The SDK sends 64.
    calls_per_second: float = Field(default=200, ge=0.001, le=1e6)
    call_burst: int = Field(default=5000, ge=1, le=10**9)
    failures_per_second: float = Field(default=5, ge=0.001, le=1e6)
    failure_burst: int = Field(default=1000, ge=1, le=10**9)
    open_calls: int = Field(default=1000, ge=1, le=10**6)
    open_streams: int = Field(default=1000, ge=1, le=10**6)
