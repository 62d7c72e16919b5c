"""Turns a call's credentials into a caller. Nothing else reads them."""

import hmac
from dataclasses import replace

from starlette.requests import HTTPConnection

from skybus_gateway.identity import ambient, people, rights, tokens
from skybus_gateway.identity.people import People, Person
from skybus_gateway.identity.records import Facts, User
from skybus_gateway.identity.rights import Action, Principal
from skybus_gateway.identity.users import Users, principal_of
from skybus_gateway.identity.workspaces import Workspaces
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.auth_config import Auth
from skybus_shared.runtime.config import Config, LiveFile
from skybus_shared.runtime.service import Service

FROM_JOB = "skybus.job"  # In the state of a connection that came up a link: its token's subject.
_SIGN_IN = "Run `skybus api login`, set SKYBUS_TOKEN, or send `Authorization: Bearer TOKEN`."


class Identity:
    """Nothing is cached, so a change of rights holds at once on every replica."""

    def __init__(self, service: Service, config: LiveFile[Config]) -> None:
        settings = service.settings
        self.users = Users(settings)
        self.workspaces = Workspaces(config)
        self.people = People(service, self.users, self.workspaces)
        self._service = service
        self._config = config
        self._fixed_token = settings.environ.get("SKYBUS_ADMIN_TOKEN")
        self._token_file = LiveFile(
            settings.home.token_file, lambda c: c.decode("utf-8-sig").strip()
        )

    async def authenticate(self, connection: HTTPConnection) -> Principal:
        """By the first that the call has: a bearer token, the proxy's header, a session cookie."""
        if job := connection.scope.get("state", {}).get(FROM_JOB):
            return await self._job(job, _bearer_token(connection))
        if text := _bearer_token(connection):
            return await self.holder_of(text)
        auth = self._config.last_good().auth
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
        if _bearer_token(connection):  # It must not be traded for a stronger or a later one.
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
        expected = self._fixed_token or self._token_file.last_good()
        if expected and hmac.compare_digest(text.encode(), expected.encode()):
            return principal_of(self.users.built_in)
        return await self._issued(
            text, Refusal("unauthorized", "The token is not valid.", _SIGN_IN)
        )

    async def _job(self, subject: str, text: str) -> Principal:
        """A node is not trusted, so nothing counts there but the token of that very attempt."""
        hint = "Send `Authorization: Bearer $SKYBUS_TOKEN`."
        invalid = Refusal("unauthorized", "A job's endpoint takes only that job's token.", hint)
        return await self._issued(text, invalid, job=subject)

    async def _issued(self, text: str, invalid: Refusal, *, job: str | None = None) -> Principal:
        if not tokens.has_the_form(text):
            raise invalid
        async with self._service.connection() as db:
            token = await tokens.recognise(db, text, about=job)
            if token is None:
                raise invalid
            if ended := tokens.why_it_ended(token):
                raise Refusal("unauthorized", ended, _SIGN_IN)
            if token.kind == "job" and not job:
                detail = "A job's token works only at that job's SKYBUS_ENDPOINT."
                raise Refusal("unauthorized", detail, _SIGN_IN)
            user = await self.users.find(db, token.user)
            if user is None or user.removed_at:
                raise invalid
            await tokens.note_use(db, token)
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


def _bearer_token(connection: HTTPConnection) -> str:
    scheme, _, text = connection.headers.get("authorization", "").partition(" ")
    return text.strip() if scheme.lower() == "bearer" else ""
