"""Routes for machines as the providers see them."""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import Field, model_validator

from skybus_gateway.api.context import Administering, Limit, Reading
from skybus_gateway.api.selecting import Infra
from skybus_gateway.api.tasks import Body
from skybus_shared.contracts import inventory
from skybus_shared.contracts.base import Page
from skybus_shared.contracts.capacity import Capacity, GetCapacity
from skybus_shared.contracts.inventory import SimInstance, Stray

router = APIRouter(prefix="/v1", tags=["inventory"])
InstanceId = Annotated[str, Field(max_length=500, pattern=r"^[ -~]+$")]
_STRAY_CURSOR = r"^[0-9]{1,17}:[^:\x00]+:[^\x00]*$"


class RemoveStraysBody(Body):
    instances: list[InstanceId] = Field(min_length=1, max_length=1000)


class PreemptBody(Body):
    names: list[str] = Field(default=[], max_length=1000, description="Instance ids, or clusters.")
    all: bool = False
    notice_seconds: float = Field(default=0, ge=0, le=3600)

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if self.all == bool(self.names):
            raise ValueError("give either names or all")
        return self


@router.get("/capacity")
async def get_capacity(call: Reading) -> Capacity:
    """GPUs in use and free, by model and place, and this workspace's nodes in each place.

    The team's hosts are asked at most once in ten seconds, however often this is called.
    """
    return await call.ask(GetCapacity(**call.caller.ownership()))


@router.get("/strays")
async def list_strays(
    call: Reading,
    removed: Annotated[bool, Query(description="Also those that are gone.")] = False,
    infra: Infra = None,
    after: Annotated[str | None, Query(max_length=2000, pattern=_STRAY_CURSOR)] = None,
    limit: Limit = 200,
) -> Page[Stray]:
    """Machines with this installation's tag that no record knows, the newest first.

    An admin gets those of every workspace.
    """
    question = inventory.ListStrays(
        **call.caller.ownership(),
        removed=removed,
        all_workspaces=call.principal.may("administer"),
        infra=infra,
        after=after,
        limit=limit,
    )
    return await call.ask(question)


@router.post("/strays/remove")
async def remove_strays(call: Administering, body: RemoveStraysBody) -> Page[Stray]:
    """Terminate these strays at the next sweep, which is brought forward."""
    call.note(instances=body.instances)
    return await call.ask(inventory.SettleStrays(**call.caller.ownership(), remove=body.instances))


@router.post("/strays/resume")
async def resume_strays(call: Administering) -> Page[Stray]:
    """After a restore, stop holding the strays that are found from now on."""
    return await call.ask(inventory.SettleStrays(**call.caller.ownership(), resume=True))


@router.get("/sim/instances")
async def list_sim_instances(
    call: Administering,
    ended: bool = False,
    after: Annotated[str | None, Query(max_length=40)] = None,
    limit: Limit = 200,
) -> Page[SimInstance]:
    """The simulated cloud's own list of its machines."""
    ownership = call.caller.ownership()
    return await call.ask(
        inventory.ListSimInstances(**ownership, ended=ended, after=after, limit=limit)
    )


@router.post("/sim/preempt")
async def preempt_sim_instances(call: Administering, body: PreemptBody) -> Page[SimInstance]:
    """Have the simulated cloud take spot machines back."""
    question = inventory.PreemptSimInstances(
        **call.caller.ownership(), names=body.names or None, notice_seconds=body.notice_seconds
    )
    return await call.ask(question)
