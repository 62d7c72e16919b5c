"""Routes for volumes."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import Base64Bytes, ConfigDict, Field

from skybus_gateway import isolation
from skybus_gateway.api.admitting import admit
from skybus_gateway.api.context import Call, Limit, Reading
from skybus_gateway.api.selecting import ANY_OF, Owner, Search, selection
from skybus_gateway.api.tasks import Body
from skybus_gateway.api.writing import ANSWERS, Admitted, Write, Writes
from skybus_gateway.routes.clusters import DownOptions
from skybus_shared import spec
from skybus_shared.contracts import volumes
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.volumes import Volume, VolumeOrder, VolumePlan, VolumeStatus
from skybus_shared.spec import VolumeFile
from skybus_shared.spec.storage import VolumeConfig
from skybus_shared.spec.values import Name

router = APIRouter(prefix="/v1", tags=["volumes"])

VolumeName = Annotated[Name, Path()]
_MAX_LABELS = 40


class VolumeOptions(Body, VolumeFile):
    model_config = ConfigDict(defer_build=False)

    def order(self) -> VolumeOrder:
        if not self.name:
            raise Refusal("invalid", "A volume needs a name.", "Give `name`, or `--name`.")
        cloud, region, zone = spec.split_infra(self.infra or "")
        if not (cloud or self.type):
            hint = "Give `--infra`, as `local` or `kubernetes`, or `--type`, as `k8s-pvc`."
            raise Refusal("invalid", f"Volume {self.name} needs a type or a place.", hint)
        if len(self.labels) > _MAX_LABELS or len(str(self.labels)) > 16_000:
            raise Refusal("too-large", f"A volume may have {_MAX_LABELS} labels, of 16 KB in all.")
        terms = volumes.VolumeTerms(
            type=self.type,
            size=self.size,
            use_existing=bool(self.use_existing),
            labels=self.labels,
            config=self.config or VolumeConfig(),
        )
        return VolumeOrder(name=self.name, cloud=cloud, region=region, zone=zone, terms=terms)


class VolumeBody(VolumeOptions):
    """The keys of a volume's file. Those that are given take the place of the file's."""

    file: str | None = Field(default=None, description="A volume file's text.")
    file_base64: Base64Bytes | None = Field(default=None, description="Or its bytes, as saved.")
    filename: str | None = Field(default=None, max_length=4096, description="For messages.")
    free_only: bool = Field(default=False, description="Make nothing that costs money.")

    def merged(self) -> VolumeOptions:
        source = self.file_base64 or (self.file or "").encode(errors="replace")
        written = spec.load_settings(source, VolumeFile, filename=self.filename or "volume file")
        given = {key: getattr(self, key) for key in self.model_fields_set & {*dict(written)}}
        return VolumeOptions(**dict(written) | given)

    async def checked(self, call: Call) -> Admitted[VolumeOptions]:
        asked = await asyncio.to_thread(self.merged)
        order = asked.order()
        if call.gateway.service.settings.is_shared and not call.principal.may("administer"):
            isolation.check_volume(order, call.gateway.config.current(), call.caller.workspace)
        return await admit(
            call, "volume_apply", order.name, asked, dry_run=not isinstance(call, Write)
        )


@router.post("/volumes", **ANSWERS)
async def apply_volume(write: Writes, body: VolumeBody) -> Response:
    """Make a volume, or adopt one. If it is there already, as described, nothing changes."""
    admitted = await body.checked(write)
    order = admitted.options.order()
    command = volumes.ApplyVolume(**write.caller.ownership(), order=order, free_only=body.free_only)
    write.note(volume=order.name)
    return await write.send(admitted, None, command)


@router.post("/plan/volumes")
async def plan_volume(call: Reading, body: VolumeBody) -> VolumePlan:
    """Where it would be, and at what price."""
    order = (await body.checked(call)).options.order()
    question = volumes.PlanVolume(**call.caller.ownership(), order=order)
    return await call.gateway.service.bus.ask(question, patience=0)


@router.get("/volumes")
async def list_volumes(
    call: Reading,
    search: Search = "",
    status: Annotated[list[VolumeStatus] | None, ANY_OF] = None,
    owner: Owner = "",
    after: Annotated[str | None, Query(pattern=r"^[-\w.]+:\w+$")] = None,
    limit: Limit = 200,
) -> Page[Volume]:
    """Everyone in a workspace may mount its volumes, so these are everyone's."""
    only, needs = selection(search, status, owner), await _needs(call)
    query = volumes.ListVolumes(
        **call.caller.ownership(), only=only, needed=list(needs), after=after, limit=limit
    )
    page = await call.ask(query)
    return page.model_copy(update={"items": [_with_all_users(each, needs) for each in page.items]})


@router.get("/volumes/{name}")
async def get_volume(call: Reading, name: VolumeName) -> Volume:
    """With the clusters that use it."""
    page = await call.ask(volumes.ListVolumes(**call.caller.ownership(), names=[name]))
    if not page.items:
        raise volumes.no_volume(name)
    return _with_all_users(page.items[0], await _needs(call))


@router.delete("/volumes/{name}", **ANSWERS)
async def delete_volume(
    write: Writes,
    name: VolumeName,
    purge: Annotated[bool, Query(description="Forget it if it cannot be deleted.")] = False,
) -> Response:
    """Destroy it with its data, unless it is in use. One that was adopted is only forgotten."""
    admitted = await admit(write, "volume_delete", name, DownOptions(purge=purge))
    needs = await asyncio.gather(*map(write.ask, _questions(write)))
    command = volumes.DeleteVolume(
        **write.caller.ownership(),
        name=name,
        purge=admitted.options.purge,
        needed_by=[user for each in needs for user in each.by_name.get(name, ())],
    )
    return await write.send(admitted, None, command)


def _questions(call: Call) -> list[volumes.ListJobsVolumes | volumes.ListServicesVolumes]:
    asker = call.caller.ownership()
    return [volumes.ListJobsVolumes(**asker), volumes.ListServicesVolumes(**asker)]


async def _needs(call: Call) -> dict[str, list[str]]:
    """The provisioner knows only of clusters. A controller that is away holds up no listing."""
    found: dict[str, list[str]] = {}
    for question in _questions(call):
        with suppress(Refusal):
            answer = await call.gateway.service.bus.ask(question, patience=0)
            for name, users in answer.by_name.items():
                found.setdefault(name, []).extend(users)
    return found


def _with_all_users(volume: Volume, needs: dict[str, list[str]]) -> Volume:
    if volume.name not in needs or volume.status is VolumeStatus.DELETING:
        return volume
    users = list(dict.fromkeys([*volume.used_by, *needs[volume.name]]))[: volumes.MAX_USERS_SHOWN]
    status = VolumeStatus.IN_USE if volume.status is VolumeStatus.READY else volume.status
    return volume.model_copy(update={"used_by": users, "status": status})
