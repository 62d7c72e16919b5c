"""Routes by which a token opens the console: it asks for a code, which a browser redeems."""

from datetime import datetime, timedelta

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from skybus_gateway.api import browser_sessions
from skybus_gateway.api.context import SignedIn, gateway_of
from skybus_gateway.api.tasks import Body
from skybus_gateway.api.visits import Visit
from skybus_gateway.identity import ambient, console_codes, tokens
from skybus_gateway.identity.halves import Halves
from skybus_gateway.limits.admission import admission_of
from skybus_shared.contracts.base import Refusal, now

router = APIRouter(tags=["tokens"])


class ConsoleCode(BaseModel):
    code: str = Field(description="A browser that opens `/#code=CODE` is signed in, once.")
    expires_at: datetime


class Redemption(Body):
    code: str = Field(max_length=200)


class OpenedSession(BaseModel):
    key: str = Field(description="For the header Skybus-Session-Key, with the cookie.")
    expires_at: datetime


@router.post("/v1/console-codes")
async def create_console_code(call: SignedIn, response: Response) -> ConsoleCode:
    """Its session has the rights of the caller's token, and ends with it if not before."""
    voucher = call.gateway.identity.voucher_of(call.principal)
    async with call.gateway.service.connection() as db:
        code, expires_at = await console_codes.issue(db, voucher)
    response.headers["Cache-Control"] = "no-store"
    return ConsoleCode(code=code, expires_at=expires_at)


@router.post("/auth/console", include_in_schema=False)
async def sign_in_console(request: Request, body: Redemption, response: Response) -> OpenedSession:
    gateway = gateway_of(request)
    config, visit = gateway.config.last_good(), Visit.of(request)
    ambient.refuse_other_sites(request, config.auth, needs_origin=True, at_any_address=True)
    async with gateway.service.transaction() as tx:
        voucher = await console_codes.redeem(tx.db, body.code)
        who = await gateway.identity.holder_of_voucher(tx.db, voucher) if voucher else None
        if who is None:
            detail = "This link has been used, has expired, or its token has ended."
            wrong = Refusal("unauthorized", detail, "`skybus dashboard` makes a new one.")
            admission_of(request).count_failure(request, wrong)
            raise wrong
        admission_of(request).count_sign_in(request)  # A refusal leaves the code unused.
        await browser_sessions.end(request, tx.db, response)
        life = min(timedelta(hours=config.auth.session_hours), timedelta(config.tokens.max_days))
        expires_at = min(now() + life, who.token_expires_at or now() + life)
        asker = await tokens.find(tx.db, who.token_id) if who.token_id else None
        session, text = await tokens.issue(
            tx.db,
            who.name,
            kind="session",
            expires_at=expires_at,
            name="console",
            role=asker.role if asker else None,
            workspace=asker.workspace if asker else None,
            voucher=voucher,
        )
    visit.principal = who
    visit.details["id"] = session.id
    await visit.audit(gateway.service)
    halves = Halves.of(text)
    response.set_cookie(
        halves.cookie_name,
        halves.cookie,
        round((expires_at - now()).total_seconds()),
        secure=request.headers["origin"].startswith("https:"),  # A proxy may have ended the TLS.
        httponly=True,
        samesite="strict",
    )
    response.headers["Cache-Control"] = "no-store"
    return OpenedSession(key=halves.key, expires_at=expires_at)
