"""What a machine's instance view means for its bill and its node. Pure."""

from datetime import datetime, timedelta
from typing import NamedTuple, Self

from skybus_provisioner.providers.azure import errors
from skybus_provisioner.providers.azure.api import Sdk
from skybus_provisioner.providers.protocol import Fault

_CREATION = timedelta(minutes=15)


class State(NamedTuple):
    provisioning: str  # creating, updating, succeeded, failed or deleting.
    power: str | None
    created_at: datetime
    changed_at: datetime | None = None  # When its last operation ended.
    failure: tuple[str, str] = ("", "")  # A code and a message.
    eviction: str | None = None  # For a spot machine: Delete or Deallocate.

    @classmethod
    def of(cls, machine: Sdk) -> Self:
        has = machine.properties
        state = cls(has.provisioning_state.lower(), None, has.time_created)
        for status in (has.instance_view and has.instance_view.statuses) or ():
            kind, value, detail = f"{status.code}//".split("/")[:3]
            if kind == "PowerState":
                state = state._replace(power=value)
            elif kind == "ProvisioningState":
                failure = detail, status.message or detail
                state = state._replace(changed_at=status.time, failure=failure)
        return state._replace(eviction=has.eviction_policy if has.priority == "Spot" else None)

    @property
    def is_changing(self) -> bool:
        return self.provisioning not in ("succeeded", "failed")

    @property
    def is_off(self) -> bool:
        return self.power == "deallocated" and not self.is_changing

    @property
    def is_stopping(self) -> bool:
        return self.power == "deallocating" and self.provisioning != "failed"

    @property
    def is_billed_for_nothing(self) -> bool:
        """Its system has shut down, and it still holds its hardware."""
        return self.power == "stopped" and not self.is_changing

    def since(self, now: datetime) -> datetime:
        return self.created_at if self.provisioning == "creating" else self.changed_at or now

    def fault(self, now: datetime) -> Fault | None:
        """A later failure is that of a start or an update, and its disk has a user's work."""
        if self.eviction == "Delete" and self.is_billed_for_nothing:
            return Fault(reason="it shut itself down", kind="capacity", discard=True)
        is_new = (self.changed_at or now) - self.created_at < _CREATION
        if self.provisioning == "failed" and is_new and self.power != "running":
            sorry = errors.shortage(*self.failure)
            reason = self.failure[1][:500] or "Azure could not make it"
            return sorry.as_fault() if sorry else Fault(reason=reason, scope="region")
        if self.provisioning == "creating" and not self.power and now - self.created_at > _CREATION:
            reason = f"Azure has found it no hardware in {_CREATION.seconds // 60} minutes"
            return Fault(reason=reason, kind="capacity", scope="region")
        if self.eviction and self.is_off:
            return Fault(reason="it was preempted", kind="capacity", scope="region")
        return None
