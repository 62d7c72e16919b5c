"""Routes for stored secrets, and for the key that encrypts them."""

import re
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AfterValidator, Field, SecretStr

from skybus_gateway.api.context import Call, Limit, Managing, Reading, Writing
from skybus_gateway.api.tasks import Body
from skybus_gateway.vault import rotation, stored
from skybus_gateway.vault.rotation import KeyRotation
from skybus_gateway.vault.stored import MAX_VALUE_BYTES, SCOPES, Scope, StoredSecret
from skybus_shared.contracts.base import Page, Refusal, now

router = APIRouter(prefix="/v1", tags=["secrets"])


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,254}", text, re.ASCII) or text.startswith(
        tuple(f"{scope}." for scope in SCOPES)
    ):
        raise ValueError(
            "a secret's name has up to 255 letters, digits, '_', '-' and '.', "
            "and starts with neither of the last two, nor with a scope"
        )
    return text


SecretName = Annotated[str, AfterValidator(_name)]


class SecretBody(Body):
    value: SecretStr = Field(description=f"Text of up to {MAX_VALUE_BYTES // 1024} KiB.")

    def checked(self) -> str:
        text = self.value.get_secret_value()
        if len(text.encode(errors="replace")) > MAX_VALUE_BYTES:
            raise Refusal("too-large", f"A secret may have {MAX_VALUE_BYTES // 1024} KiB at most.")
        if not text:
            raise Refusal("invalid", "The secret's value is empty.")
        if re.search("[\0\ud800-\udfff]", text):
            hint = "Store it as base64, and decode it in the job."
            raise Refusal("invalid", "The secret's value is not text.", hint)
        return text


@router.get("/secrets")
async def list_secrets(
    call: Reading,
    scope: Scope | None = None,
    after: Annotated[str | None, Query(pattern=r"^[-.\w]+$")] = None,
    limit: Limit = 200,
) -> Page[StoredSecret]:
    """Those that the caller's tasks can use in this workspace, without their values."""
    async with call.gateway.service.connection() as db:
        return await stored.page(db, call.caller, scope, after, limit)


@router.put("/secrets/{scope}/{name}")
async def set_secret(
    call: Writing, scope: Scope, name: SecretName, body: SecretBody
) -> StoredSecret:
    """Store a secret, or replace its value. Work that is already submitted keeps the old one."""
    _require_scope(call, scope)
    value = body.checked()
    async with call.gateway.service.transaction() as tx:
        known = await stored.lock(tx.db, call.caller, scope, name)
        if known and scope == "workspace":
            call.require("write", owner=known.set_by)
        secret = StoredSecret(
            name=name, scope=scope, set_by=call.caller.owner, updated_at=now(), is_lost=False
        )
        await stored.put(tx.db, call.gateway.vault, call.caller, secret, value)
    return secret


@router.delete("/secrets/{scope}/{name}")
async def delete_secret(call: Writing, scope: Scope, name: SecretName) -> StoredSecret:
    """Work that is already submitted keeps its copy."""
    _require_scope(call, scope)
    async with call.gateway.service.transaction() as tx:
        if (known := await stored.lock(tx.db, call.caller, scope, name)) is None:
            hint = "`skybus secrets list` shows them."
            raise Refusal("not-found", f"There is no {scope} secret of that name.", hint)
        if scope == "workspace":
            call.require("write", owner=known.set_by)
        await stored.remove(tx.db, call.caller, scope, name)
    return known


def _require_scope(call: Call, scope: Scope) -> None:
    if scope == "global":
        call.require("administer")
    elif scope == "personal" and call.principal.is_capped:
        detail = "Personal secrets reach every workspace, so a capped token cannot change one."
        raise Refusal("forbidden", detail, "Use the scope `workspace`, or another token.")


@router.post("/admin/rotate-key")
async def rotate_key(session: Managing) -> KeyRotation:
    """Encrypt every secret with SKYBUS_SECRET_KEY, or with a new key if the home has the key.

    If it is cut off, call it again.
    """
    done = await rotation.rotate(session.gateway.service, session.gateway.vault)
    session.note(key=done.key, reencrypted=done.reencrypted)
    return done
