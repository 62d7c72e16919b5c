"""Routes about the server itself, and for checking a task before it is launched."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from skybus_gateway.api.admitting import admit_tasks
from skybus_gateway.api.context import Reading, SignedIn
from skybus_gateway.api.tasks import TaskBody, task_route
from skybus_gateway.identity.rights import Role
from skybus_shared import spec, versions
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.placement import CheckProviders, Concern, ProviderStatus

router = APIRouter(prefix="/v1", tags=["server"])

VERSION = versions.RELEASE


class ServerInfo(BaseModel):
    version: str
    user: str
    role: Role = Field(description="With this token.")
    token_id: str | None = Field(description="None for the built-in administrator's.")
    token_expires_at: datetime | None
    token_is_capped: bool = Field(description="To a role or a workspace. It manages no tokens.")
    workspaces: list[str] = Field(description="Those that the caller may use.")
    shared: bool = Field(description="False for a personal server, which admits only its owner.")


class Validation(BaseModel):
    model_config = ConfigDict(extra="allow")  # A job group has more.

    kind: str
    name: str | None
    tasks: list[dict[str, Any]]
    warnings: list[str]
    workdirs: list[str] = Field(description="All that `exec` and a pool's job upload.")
    local_paths: list[str] = Field(description="All that `launch` and `jobs launch` upload.")


@router.get("/info")
async def get_info(call: SignedIn) -> ServerInfo:
    """The server's version, and who the caller is."""
    caller = call.principal
    return ServerInfo(
        version=VERSION,
        user=caller.name,
        role=caller.role,
        token_id=caller.token_id,
        token_expires_at=caller.token_expires_at,
        token_is_capped=caller.is_capped,
        workspaces=await call.workspaces(),
        shared=call.gateway.service.settings.is_shared,
    )


@router.get("/providers")
async def check_providers(
    call: Reading,
    infra: Annotated[
        list[str] | None,
        Query(max_length=100, description="Ask only these anew, as `ssh` or `ssh/lab`."),
    ] = None,
    afresh: Annotated[
        bool, Query(description="If false: what was heard lately, with no look at quotas.")
    ] = True,
) -> Page[ProviderStatus]:
    """What can be launched on, with the settings and credentials of this moment."""
    if not afresh:
        if infra:
            raise Refusal("invalid", "infra says whom to ask anew, so it needs afresh.")
        return await call.ask(CheckProviders(**call.caller.ownership(), glance=True))
    places = (place.partition("/") for place in infra or [""])
    concerns = [Concern(cloud=cloud or None, region=region or None) for cloud, _, region in places]
    ownership = call.caller.ownership()
    return await call.ask(CheckProviders(**ownership, concerns=concerns, afresh=True, audit=True))


@task_route(router, "/validate")
async def validate(call: Reading, body: TaskBody) -> Validation:
    """Read a task file, and say what it holds."""
    loaded = (await admit_tasks(call, "validate", None, body, await body.load(call))).loaded
    tasks = loaded.workload.tasks
    paths = list(dict.fromkeys(path for task in tasks for path in task.local_paths()))
    workdirs = [path for path in paths if any(path == task.workdir for task in tasks)]
    return Validation(
        **spec.describe(loaded.workload),
        warnings=loaded.warnings,
        workdirs=workdirs,
        local_paths=paths,
    )
