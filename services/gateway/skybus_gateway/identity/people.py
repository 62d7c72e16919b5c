"""Which user someone is, whom an identity provider or a proxy vouches for."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.identity import audit, login_codes, tokens
from skybus_gateway.identity.records import Facts, User, user_name
from skybus_gateway.identity.users import Users
from skybus_gateway.identity.workspaces import Workspaces
from skybus_gateway.tables import bindings
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.auth_config import Auth, Oidc, Proxy
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

_PROXY = "proxy"  # As an issuer. Others are URLs.
_BOUND = sa.select(bindings.c.user).filter_by(
    issuer=sa.bindparam("issuer"), subject=sa.bindparam("subject")
)


@dataclass(frozen=True)
class Person:
    """The issuer and the subject say who it is. The name only names a new user."""

    issuer: str
    subject: str
    name: str


def from_claims(claims: Mapping[str, object], oidc: Oidc) -> Person:
    subject, email = claims["sub"], claims.get("email")
    if not (isinstance(subject, str) and subject.isprintable() and 0 < len(subject) <= 255):
        raise Refusal("unauthorized", "The ID token's subject is malformed.")
    if not (isinstance(email, str) and email.count("@") == 1):
        detail = "The identity provider gave no e-mail address for this account."
        raise Refusal("forbidden", detail, "An admin can check `auth.oidc.scopes`.")
    name = _allowed_name(email, oidc.allowed_domains)
    # Cognito gives it as text.
    if oidc.require_verified_email and claims.get("email_verified") not in (True, "true"):
        raise Refusal("forbidden", f"The identity provider has not verified the address {name}.")
    groups = claims.get(oidc.groups_claim)
    groups = groups if isinstance(groups, list) else [groups]
    if oidc.allowed_groups and not any(group in groups for group in oidc.allowed_groups):
        raise Refusal("forbidden", f"{name} is in none of the groups that may sign in here.")
    return Person(oidc.issuer, subject, name)


def from_header(value: str, proxy: Proxy) -> Person:
    name = _allowed_name(value, proxy.allowed_domains)
    return Person(_PROXY, name, name)


def _allowed_name(written: str, domains: Collection[str]) -> str:
    try:
        name = user_name(written)
    except ValueError as error:
        raise Refusal("forbidden", f"{written[:128]!a} cannot be a user here: {error}.") from None
    if domains and name.partition("@")[2] not in domains:
        raise Refusal("forbidden", f"{name} is not in a domain that may sign in here.")
    return name


def sign_ins_of(user: str) -> str:
    """The subject of the tokens that a user got by signing in."""
    return f"sign-in/{user}"


async def invite(db: AsyncConnection, user: User) -> None:
    """A person whom an admin has just added is whoever first signs in under that name."""
    if user.kind == "person":
        await db.execute(insert(bindings).values(user=user.name).on_conflict_do_nothing())


async def end_invitation(db: AsyncConnection, name: str) -> None:
    """Once a name has a token it is someone's, and only an admin's `link` gives it away."""
    await db.execute(sa.delete(bindings).filter_by(user=name, subject=None))


class People:
    def __init__(self, service: Service, users: Users, workspaces: Workspaces) -> None:
        self._service = service
        self._users = users
        self._workspaces = workspaces

    async def recognise(self, person: Person, auth: Auth, call: Facts) -> User:
        """A newcomer becomes a user. `call` is for the audit log."""
        async with self._service.connection() as db:
            user = await self._bound(db, person)
        if user is None:
            async with self._service.transaction() as tx:
                # A page's first calls come all at once, and to any replica.
                turn = sa.func.pg_advisory_xact_lock(sa.func.hashtext(person.subject))
                await tx.db.execute(sa.select(turn))
                user = await self._bound(tx.db, person)
                user = user or await self._welcome(tx.db, person, auth, call)
        return _fit_to_sign_in(user)

    async def link(self, db: AsyncConnection, name: str) -> User:
        """Whoever next signs in under this name is this user. Needs a transaction."""
        user = await self._users.lock(db, name)
        if user.kind != "person":
            raise Refusal("conflict", f"{name} is a service account, which cannot sign in.")
        unbound = {"issuer": None, "subject": None}
        opening = insert(bindings).values(user=name, **unbound)
        await db.execute(opening.on_conflict_do_update(index_elements=["user"], set_=unbound))
        await tokens.revoke_about(db, sign_ins_of(name))
        await login_codes.withdraw(db, name)
        return user

    async def _bound(self, db: AsyncConnection, person: Person) -> User | None:
        name = await db.scalar(_BOUND, {"issuer": person.issuer, "subject": person.subject})
        return await self._users.find(db, name) if name else None

    async def _welcome(self, db: AsyncConnection, person: Person, auth: Auth, call: Facts) -> User:
        binding = {"issuer": person.issuer, "subject": person.subject}
        if user := await self._users.find(db, person.name):
            _fit_to_sign_in(user)
            claiming = sa.update(bindings).filter_by(user=user.name, subject=None).values(binding)
            if not await db.scalar(claiming.returning(bindings.c.user)):
                detail = f"There is already a user {user.name}, not linked to this account."
                hint = f"If that is you, an admin can run `skybus users link {user.name}`."
                raise Refusal("forbidden", detail, hint)
        else:
            known = await self._workspaces.names(db)
            for missing in set(auth.default_workspaces) - set(known):
                log.warning("auth.default_workspaces names %s, which does not exist", missing)
            workspaces = set(auth.default_workspaces) & set(known)
            user = await self._users.add(
                db, person.name, kind="person", role=auth.default_role, workspaces=workspaces
            )
            await db.execute(sa.insert(bindings).values(user=user.name, **binding))
        facts = call | {"user": user.name, "operation": "first_sign_in"}
        await audit.add(db, facts, 200, {**binding, "role": user.role, "in": user.workspaces})
        return user


def _fit_to_sign_in(user: User) -> User:
    if user.kind != "person":
        raise Refusal("forbidden", f"The name {user.name} is not a person's, and cannot sign in.")
    if user.removed_at:
        hint = f"An admin can run `skybus users add {user.name}`."
        raise Refusal("forbidden", f"{user.name} was removed from this server.", hint)
    return user
