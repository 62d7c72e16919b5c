"""Turns a call's credentials into a caller. Nothing else reads them."""

import hmac
from collections.abc import Hashable
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection
from starlette.requests import HTTPConnection

from skybus_gateway.identity import ambient, halves, people, rights, tokens
from skybus_gateway.identity.halves import Halves
from skybus_gateway.identity.people import People, Person
from skybus_gateway.identity.records import Facts, Token, User
from skybus_gateway.identity.rights import Action, Principal
from skybus_gateway.identity.users import Users, principal_of
from skybus_gateway.identity.workspaces import Workspaces
from skybus_gateway.vault import Vault
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.auth_config import Auth
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service

FROM_JOB = "skybus.job"  # In the state of a connection that came up a link: its token's subject.
_SIGN_IN = "Run `skybus api login`, set SKYBUS_TOKEN, or send `Authorization: Bearer TOKEN`."
_REOPEN = "Run `skybus dashboard`, or sign in again."
_NEW_IN_EACH_CALL = b"sec-websocket-key", b"traceparent", b"idempotency-key", b"content-length"


class Identity:
    """Nothing is cached, so a change of rights holds at once on every replica."""

    def __init__(self, service: Service, config: LiveFile[Config], vault: Vault) -> None:
        settings = service.settings
        self.users = Users(settings)
        self.workspaces = Workspaces(config)
        self.people = People(service, self.users, self.workspaces)
        self._service = service
        self._config = config
        self._vault = vault
        self._fixed_token = settings.environ.get("SKYBUS_ADMIN_TOKEN")
        self._token_file = LiveFile(
            settings.home.token_file, lambda c: c.decode("utf-8-sig").strip()
        )

    async def authenticate(self, connection: HTTPConnection) -> Principal:
        """By the first that it has: a token, a session's key, the proxy's header, a cookie."""
        if job := connection.scope.get("state", {}).get(FROM_JOB):
            return await self._job(job, _bearer_token(connection))
        if text := _bearer_token(connection):
            return await self.holder_of(text)
        auth = self._config.last_good().auth
        if halves.HEADER in connection.headers:
            ambient.refuse_other_sites(connection, auth, needs_origin=True, at_any_address=True)
            sent = Halves.sent_with(connection)
            invalid = Refusal("unauthorized", "This browser's session has ended.", _REOPEN)
            return await self._issued(sent.token if sent else "", invalid, in_halves=True)
        if user := await self.vouched_for(connection, auth):
            return principal_of(user)
        text = connection.cookies.get(ambient.cookie_name(auth, ambient.SESSION), "")
        if not (text and (auth.oidc or auth.proxy)):
            raise Refusal("unauthorized", "This call needs a bearer token.", _SIGN_IN)
        ambient.refuse_other_sites(connection, auth, needs_origin=True)
        principal = await self.holder_of(text)
        if principal.token_kind != "session":
            raise Refusal("unauthorized", "The cookie holds no browser's session.")
        return principal

    def is_from_browser(self, connection: HTTPConnection) -> bool:
        """Whether it has a browser's credentials, good or bad."""
        # A token, or its session, must not be traded for a stronger or a later one.
        if _bearer_token(connection) or halves.HEADER in connection.headers:
            hint = "A proxy in front of the gateway must not add an Authorization header."
            raise Refusal("forbidden", "This page is for a browser, not for a bearer token.", hint)
        auth = self._config.last_good().auth
        has_cookie = ambient.cookie_name(auth, ambient.SESSION) in connection.cookies
        has_header = auth.proxy is not None and auth.proxy.header in connection.headers
        return has_cookie or has_header

    async def vouched_for(self, connection: HTTPConnection, auth: Auth) -> User | None:
        """By the trusted proxy."""
        if auth.proxy is None:
            return None
        peer, environ = connection.scope[ambient.PEER], self._service.settings.environ
        if not (name := ambient.named_by_proxy(connection.headers, peer, auth.proxy, environ)):
            return None
        # A script behind the proxy sends no Origin. A browser does, with all but reads.
        ambient.refuse_other_sites(connection, auth, needs_origin=False)
        return await self.user_for(connection, people.from_header(name, auth.proxy), auth)

    async def user_for(self, connection: HTTPConnection, person: Person, auth: Auth) -> User:
        self._require_shared()
        call: Facts = {
            "address": connection.client.host if connection.client else None,
            "method": connection.scope.get("method", "GET"),
            "path": connection.scope["path"],
        }
        return await self.people.recognise(person, auth, call)

    async def holder_of(self, text: str) -> Principal:
        """The built-in administrator's token needs no database, and so works in an outage."""
        expected = self._built_in_token()
        if expected and hmac.compare_digest(text.encode(), expected.encode()):
            return principal_of(self.users.built_in)
        return await self._issued(
            text, Refusal("unauthorized", "The token is not valid.", _SIGN_IN)
        )

    def voucher_of(self, principal: Principal) -> str:
        """Names the caller's token, for a session that is to have its rights and end with it."""
        if principal.token_id and principal.token_kind in ("api", "login"):
            return principal.token_id
        if principal.token_id is None and principal.kind == "built-in":
            return self._built_in_voucher()
        detail = "Only a user's own token opens the console, not a job's or a browser's sign-in."
        raise Refusal("forbidden", detail, _SIGN_IN)

    async def holder_of_voucher(self, db: AsyncConnection, voucher: str) -> Principal | None:
        """None once that token has ended."""
        if voucher == self._built_in_voucher():
            return principal_of(self.users.built_in)
        token = await tokens.find(db, voucher)
        if token is None or tokens.why_it_ended(token):
            return None
        return await self._holder(db, token)

    def _built_in_token(self) -> str:
        return self._fixed_token or self._token_file.last_good() or ""

    def _built_in_voucher(self) -> str:
        """That token has no id, and is revoked by being changed."""
        return self._vault.fingerprint(f"voucher {self._built_in_token()}".encode())

    async def _job(self, subject: str, text: str) -> Principal:
        """A node is not trusted, so nothing counts there but the token of that very attempt."""
        hint = "Send `Authorization: Bearer $SKYBUS_TOKEN`."
        invalid = Refusal("unauthorized", "A job's endpoint takes only that job's token.", hint)
        return await self._issued(text, invalid, job=subject)

    async def _issued(
        self, text: str, invalid: Refusal, *, job: str | None = None, in_halves: bool = False
    ) -> Principal:
        if not tokens.has_the_form(text):
            raise invalid
        async with self._service.connection() as db:
            token = await tokens.recognise(db, text, about=job)
            # Whole, a token's session would pass for a sign-in, which can get a terminal's code.
            if token is None or in_halves != bool(token.voucher):
                raise invalid
            if ended := tokens.why_it_ended(token):
                raise Refusal("unauthorized", ended, _REOPEN if in_halves else _SIGN_IN)
            if token.kind == "job" and not job:
                detail = "A job's token works only at that job's SKYBUS_ENDPOINT."
                raise Refusal("unauthorized", detail, _SIGN_IN)
            if token.voucher and not await self.holder_of_voucher(db, token.voucher):
                raise invalid
            if (principal := await self._holder(db, token)) is None:
                raise invalid
            await tokens.note_use(db, token)
        return principal

    async def _holder(self, db: AsyncConnection, token: Token) -> Principal | None:
        user = await self.users.find(db, token.user)
        if user is None or user.removed_at:
            return None
        if user.kind != "built-in":
            self._require_shared()
        principal = principal_of(user).capped(token.role, token.workspace)
        return replace(
            principal, token_id=token.id, token_kind=token.kind, token_expires_at=token.expires_at
        )

    async def admit(self, principal: Principal, action: Action, workspace: str | None) -> None:
        rights.authorise(principal, action, workspace)
        if workspace is None or self.workspaces.is_in_config(workspace):
            return
        async with self._service.connection() as db:
            if await self.workspaces.exists(db, workspace):
                return
        if principal.may("administer"):
            if not self._config.is_known():  # It may name this one, whose work must stay in reach.
                return
            self._config.current()  # A mistake in the file is the likelier cause.
        detail = f"You cannot {action} in workspace {workspace[:64]!r}: there is none."
        raise Refusal("forbidden", detail, "An admin makes one with `skybus workspace create`.")

    def _require_shared(self) -> None:
        if not self._service.settings.is_shared:
            detail = "This server was started as a personal one, which admits only its owner."
            raise Refusal("forbidden", detail, "Its admin can start it with `--shared`.")


def credentials_of(connection: HTTPConnection) -> Hashable:
    """All that `authenticate` goes by: where these are equal, so is its answer."""
    scope = connection.scope
    job, token = scope.get("state", {}).get(FROM_JOB), _bearer_token(connection)
    if job or token:
        return job, token
    headers = tuple(each for each in connection.headers.raw if each[0] not in _NEW_IN_EACH_CALL)
    return scope.get(ambient.PEER), scope.get("method"), headers


def _bearer_token(connection: HTTPConnection) -> str:
    scheme, _, text = connection.headers.get("authorization", "").partition(" ")
    return text.strip() if scheme.lower() == "bearer" else ""
