"""Routes for the buckets that tasks have named."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from skybus_gateway.api.admitting import admit
from skybus_gateway.api.context import Limit, Reading, Writing
from skybus_gateway.api.tasks import Body
from skybus_shared.contracts.base import Page
from skybus_shared.contracts.buckets import Bucket, DeleteBucket, ListBucketJobs, ListBuckets

router = APIRouter(prefix="/v1/buckets", tags=["buckets"])

_WORDS = r"^[-A-Za-z0-9._/ ]{1,600}$"


class DeleteOptions(Body):
    store: str | None
    forget: bool


@router.get("")
async def list_buckets(
    call: Reading, after: Annotated[str | None, Query(pattern=_WORDS)] = None, limit: Limit = 100
) -> Page[Bucket]:
    """Those that the workspace's tasks have named."""
    return await call.ask(ListBuckets(**call.caller.ownership(), after=after, limit=limit))


@router.delete("/{name:path}")  # On Hugging Face a name has a slash.
async def delete_bucket(
    call: Writing,
    name: Annotated[str, Path(pattern=_WORDS)],
    store: Annotated[str | None, Query(pattern=_WORDS, description="If two have the name.")] = None,
    forget: Annotated[bool, Query(description="Only stop listing it.")] = False,
) -> Bucket:
    """Begin to delete a bucket and all that is in it. One that Skybus did not make is forgotten."""
    admitted = await admit(call, "storage_delete", name, DeleteOptions(store=store, forget=forget))
    options = admitted.options
    call.note(name=name, forget=options.forget)
    own_only = not call.principal.may("administer")
    asker = call.caller.ownership()
    jobs = (await call.ask(ListBucketJobs(**asker, name=name))).items
    return await call.ask(
        DeleteBucket(**asker, name=name, **options.as_options(), own_only=own_only, jobs=jobs)
    )
