"""The provisioner's own view of a bucket's use, as plain values."""

from dataclasses import dataclass
from datetime import datetime

from skybus_shared.contracts.base import Model, Problem
from skybus_shared.contracts.buckets import BucketUse, Whereabouts
from skybus_shared.spec.stores import Address

BUCKET = "bucket"  # A kind of reconciler.


class Prepared(Model):
    address: Address
    whereabouts: Whereabouts
    uploaded: str | None = None  # In words.


@dataclass(frozen=True)
class Claim:
    """One use of a bucket by a cluster, a managed job, a pool or a service: its holder."""

    workspace: str
    holder: str
    key: str
    owner: str
    use: BucketUse
    asked: int  # When, in nanoseconds. It grows each time that it must be prepared anew.
    bucket_id: str | None  # None also for a public bucket.
    prepared: Prepared | None
    problem: Problem | None
    doing: str | None
    failing_since: datetime | None

    @property
    def is_waiting(self) -> bool:
        return not (self.prepared or self.problem)
