"""Routes by which a browser or a terminal signs in. They take no token."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, TypeVar
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.api import browser_sessions, pages
from skybus_gateway.api.context import gateway_of
from skybus_gateway.api.tasks import Body
from skybus_gateway.api.visits import Visit
from skybus_gateway.identity import ambient, flows, login_codes, people, tokens
from skybus_gateway.identity.flows import Flow
from skybus_gateway.identity.records import User
from skybus_gateway.identity.rights import Principal, TokenKind
from skybus_gateway.identity.users import principal_of
from skybus_gateway.limits.admission import admission_of, caller_of
from skybus_gateway.routes.tokens import IssuedToken
from skybus_shared.contracts.base import Refusal, now
from skybus_shared.runtime.auth_config import Auth

if TYPE_CHECKING:
    from skybus_gateway.identity.oidc import Provider

Result = TypeVar("Result")

router = APIRouter(prefix="/auth", include_in_schema=False)
_pages = APIRouter(route_class=pages.PageRoute)

# Of their own, so that an identity provider that hangs holds up no other work.
_threads = ThreadPoolExecutor(4, "sign-in")
_MOST_FLOWS = 5  # In one browser at once.


class Methods(BaseModel):
    login_url: str | None = Field(description="Single sign-on. None if only tokens sign in.")
    terminal_url: str | None = Field(description="For a browser. None if only tokens sign in.")


class TerminalCode(Body):
    secret: str = Field(pattern=r"^[!-~]{32,128}$")
    code: str = Field(max_length=100)
    name: str | None = Field(default=None, pattern=r"^[ -~]{1,100}$", description="The token's.")


@_pages.get("/login")
async def begin_sign_in(
    request: Request, destination: Annotated[str, Query(alias="next")] = flows.HOME
) -> Response:
    auth, flow = _settings(request), Flow.begin(destination)
    if auth.proxy:
        user = await gateway_of(request).identity.vouched_for(request, auth)
        if user is None:
            raise Refusal(
                "unauthorized", f"This call did not come through the proxy at {auth.url}."
            )
        admission_of(request).count_sign_in(request)
        return await _open_session(request, auth, user, flow.destination)
    address = await _ask_provider(request, auth, lambda provider: provider.address_for(flow))
    response = RedirectResponse(address, 303)
    unfinished = [name for name in request.cookies if name.startswith(_flow_cookie(auth, ""))]
    for name in unfinished[: 1 - _MOST_FLOWS]:
        if re.fullmatch(r"[-\w]+", name, re.ASCII):
            _set_cookie(response, auth, name, "", 0)
    _set_cookie(response, auth, _flow_cookie(auth, flow.state), flow.cookie, flows.LIFETIME_SECONDS)
    return response


@_pages.get("/callback")
async def finish_sign_in(
    request: Request, state: str = "", code: str = "", error: str = "", iss: str = ""
) -> Response:
    auth = _settings(request)
    flow = Flow.resume(request.cookies.get(_flow_cookie(auth, state), ""), state)
    if flow is None or auth.oidc is None:
        detail = "This sign-in took too long, is over, or began in another browser."
        raise Refusal("unauthorized", detail, f"Begin again at {auth.url}, with cookies allowed.")
    if iss not in ("", auth.oidc.issuer):  # RFC 9207
        raise Refusal("unauthorized", "Another identity provider than this server's answered.")
    if error or not code:
        cause = error if re.fullmatch(r"[a-z_]{1,60}", error) else "it gave no code"
        raise Refusal("unauthorized", f"The identity provider did not sign you in: {cause}.")
    admission_of(request).count_sign_in(request)
    claims = await _ask_provider(request, auth, lambda provider: provider.claims_for(flow, code))
    person = people.from_claims(claims, auth.oidc)
    user = await gateway_of(request).identity.user_for(request, person, auth)
    response = await _open_session(request, auth, user, flow.destination)
    _set_cookie(response, auth, _flow_cookie(auth, state), "", 0)
    return response


@_pages.get("/session")
@_pages.get("/logout")
async def show_session(request: Request) -> Response:
    who = await _at_browser(request)
    return pages.signed_in(who) if who else pages.signed_out()


@_pages.post("/logout")
async def sign_out(request: Request) -> Response:
    gateway, response = gateway_of(request), pages.signed_out()
    auth = gateway.config.last_good().auth
    ambient.refuse_other_sites(request, auth, needs_origin=True, at_any_address=True)
    async with gateway.service.connection() as db:
        await browser_sessions.end(request, db, response)
    if Visit.of(request).details:
        await Visit.of(request).audit(gateway.service)
    return response


@_pages.get("/terminal")
async def show_terminal_code(request: Request, challenge: str = "") -> Response:
    gateway, auth = gateway_of(request), _settings(request)
    if not re.fullmatch(login_codes.CHALLENGE, challenge):
        raise Refusal("invalid", "This link is not whole.", "Copy all that the terminal printed.")
    if (who := await _at_browser(request)) is None:
        back = urlencode({"next": f"/auth/terminal?challenge={challenge}"})
        return RedirectResponse(f"{auth.url}/auth/login?{back}", 303)
    async with gateway.service.connection() as db:
        code = await login_codes.issue(db, who.name, challenge)
    return pages.terminal_code(who, code, str(auth.url))


@router.get("/methods")
async def get_sign_in_methods(request: Request) -> Methods:
    auth = gateway_of(request).config.last_good().auth
    if not (auth.oidc or auth.proxy):
        return Methods(login_url=None, terminal_url=None)
    return Methods(login_url=f"{auth.url}/auth/login", terminal_url=f"{auth.url}/auth/terminal")


@router.post("/token")
async def sign_in_terminal(request: Request, body: TerminalCode, response: Response) -> IssuedToken:
    gateway, auth = gateway_of(request), _settings(request)
    async with gateway.service.transaction() as tx:
        name = await login_codes.redeem(tx.db, body.secret, body.code)
        user = await gateway.identity.users.find(tx.db, name) if name else None
        if user is None or user.removed_at or user.kind != "person":
            wrong = Refusal("unauthorized", "That code is wrong, used or expired.")
            admission_of(request).count_failure(request, wrong)
            raise wrong
        issued = await _issue(request, tx.db, user, "login", auth.login_days * 24, body.name)
    await Visit.of(request).audit(gateway.service)
    response.headers["Cache-Control"] = "no-store"
    return issued


router.include_router(_pages)


def _settings(request: Request) -> Auth:
    auth = gateway_of(request).config.last_good().auth
    if not (auth.oidc or auth.proxy):
        hint = "Ask an admin for a token. The console takes it, and so does `skybus api login`."
        raise Refusal("not-found", "This server has no single sign-on.", hint)
    return auth


async def _at_browser(request: Request) -> Principal | None:
    if not gateway_of(request).identity.is_from_browser(request):
        return None
    try:
        return await caller_of(request)
    except Refusal as refusal:
        if refusal.problem.code != "unauthorized":
            raise
        return None


async def _ask_provider(
    request: Request, auth: Auth, ask: Callable[["Provider"], Result]
) -> Result:
    environ = gateway_of(request).service.settings.environ

    def load_and_ask() -> Result:
        from skybus_gateway.identity.oidc import Provider

        assert auth.oidc is not None
        file = auth.oidc.client_secret_file
        secret = ambient.read_secret(environ, "SKYBUS_OIDC_CLIENT_SECRET", file)
        return ask(Provider(auth.oidc, secret, f"{auth.url}/auth/callback"))

    try:
        async with asyncio.timeout(30):
            return await asyncio.get_running_loop().run_in_executor(_threads, load_and_ask)
    except TimeoutError:
        raise Refusal("provider-failed", "The identity provider did not answer in time.") from None


async def _open_session(request: Request, auth: Auth, user: User, destination: str) -> Response:
    service, name = gateway_of(request).service, ambient.cookie_name(auth, ambient.SESSION)
    async with service.connection() as db:
        await browser_sessions.revoke(request, db, request.cookies.get(name, ""))
        issued = await _issue(request, db, user, "session", auth.session_hours, None)
    await Visit.of(request).audit(service)
    response = RedirectResponse(f"{auth.url}{destination}", 303)
    _set_cookie(response, auth, name, issued.token, round(auth.session_hours * 3600))
    return response


async def _issue(
    request: Request,
    db: AsyncConnection,
    user: User,
    kind: TokenKind,
    hours: float,
    name: str | None,
) -> IssuedToken:
    longest = timedelta(days=gateway_of(request).config.last_good().tokens.max_days)
    token, text = await tokens.issue(
        db,
        user.name,
        kind=kind,
        name=name,
        expires_at=now() + min(timedelta(hours=hours), longest),
        subject=people.sign_ins_of(user.name),
    )
    Visit.of(request).principal = principal_of(user)
    Visit.of(request).details["id"] = token.id
    return IssuedToken(**dict(token), token=text)


def _flow_cookie(auth: Auth, state: str) -> str:
    """One for each, so that two tabs can sign in at once."""
    return ambient.cookie_name(auth, f"flow_{state[:12]}")


def _set_cookie(response: Response, auth: Auth, name: str, value: str, seconds: int) -> None:
    # Strict would keep the cookies from the redirects that come back from the provider.
    secure = ambient.is_secure(auth)
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")
