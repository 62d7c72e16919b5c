"""Checkpoints and artifacts, which the provisioner takes from nodes into the object store."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from skybus_shared.contracts.base import Command, Model, Page, Query

SaveKind = Literal["checkpoint", "artifacts"]


def save_key(workspace: str, job_uid: str, kind: SaveKind, rank: int, digest: str) -> str:
    return f"saves/{workspace}/{job_uid}/{kind}-{rank}/{digest}"


class Save(Model):
    """The last whole copy of one kind that one rank of a task has sent."""

    kind: SaveKind
    rank: int
    attempt: int
    manifest: str = Field(description="The SHA-256 of its list of files.")
    files: int
    size: int = Field(description="Bytes.")
    saved_at: datetime


class ListSaves(Query[Page[Save]], to="provisioner", name="list_saves"):
    job_uid: str


class DropCheckpoints(Command, to="provisioner", name="drop_checkpoints"):
    attempts: dict[str, int]  # By task: its last attempt. What a later one has saved stays.
