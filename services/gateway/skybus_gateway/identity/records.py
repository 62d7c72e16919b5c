"""Users, workspaces, tokens and audit entries, as the API shows them."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from skybus_gateway.identity.rights import Role, TokenKind, UserKind
from skybus_shared.contracts.base import Model

Facts = dict[str, str | int | float | bool | list[str] | None]


def user_name(written: str) -> str:
    """In lower case, so that one address is one user however it is written."""
    if not re.fullmatch(r"[a-zA-Z0-9][-_.+@'a-zA-Z0-9]{0,127}", written):
        raise ValueError(
            "a user's name has up to 128 letters, digits and - _ . + @ ', "
            "and starts with a letter or digit"
        )
    return written.lower()


UserName = Annotated[str, AfterValidator(user_name)]


class User(Model):
    name: str
    kind: UserKind = Field(description="`service` is a service account, which cannot sign in.")
    role: Role
    workspaces: list[str] = Field(description="Those it is a member of. An admin may use all.")
    created_at: datetime | None
    removed_at: datetime | None


class Workspace(Model):
    name: str
    members: list[str]
    in_config: bool = Field(description="It exists for as long as config.yaml names it.")


class Token(Model):
    id: str
    user: str
    kind: TokenKind = Field(description="Made by hand, by `api login`, for a browser or a job.")
    name: str | None
    role: Role | None = Field(description="The most that it may do, if less than its user.")
    workspace: str | None = Field(description="The only one that it works in.")
    created_at: datetime
    expires_at: datetime | None = Field(description="A job's token ends with its attempt.")
    last_used_at: datetime | None = Field(description="To the minute.")
    revoked_at: datetime | None


class AuditEntry(Model):
    id: int
    time: datetime
    user: str | None = Field(description="None if the caller was not recognised.")
    token_id: str | None
    address: str | None
    workspace: str | None
    operation: str = Field(description="As in the OpenAPI document.")
    method: str
    path: str
    status: int | None = Field(description="Of HTTP. None if it has had no answer.")
    details: Facts
