"""Puts a request to the admin policy, whichever form it has, and checks the shape of its answer."""

import asyncio
import json
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from skybus_gateway.policy.classes import Workers
from skybus_gateway.policy.errors import PolicyFailed, plain
from skybus_shared.policy import Request
from skybus_shared.runtime.policy_config import AdminPolicy


class _Answer(BaseModel, strict=True, extra="allow"):
    tasks: list[dict[str, Any]]
    job: dict[str, Any]
    options: dict[str, Any]
    notes: list[str] = []


class Reviewer:
    def __init__(self, folder: Path) -> None:
        """`folder` is that of config.yaml."""
        self._folder = folder
        self.workers = Workers(folder)

    async def review(self, policy: AdminPolicy, request: Request) -> Request:
        """Raises Refusal or PolicyFailed."""
        question = await asyncio.to_thread(lambda: json.dumps(asdict(request)).encode())
        try:
            async with asyncio.timeout(policy.timeout_seconds):
                if policy.class_path:
                    return _read(request, await self.workers.ask(policy, question))
                from skybus_gateway.policy import posting  # HTTPX is large, and seldom needed.

                return _read(request, await posting.ask(policy, question, self._folder))
        except TimeoutError:
            raise PolicyFailed(f"it gave no answer in {policy.timeout_seconds:g} s") from None


def _read(request: Request, data: object) -> Request:
    try:
        answer = _Answer.model_validate(data)
    except ValidationError as failure:
        fault = failure.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        details = f"{where}: {fault['msg']}" if where else "expected a JSON object"
        raise PolicyFailed("its answer is not a request", details) from None
    for name, value in (answer.model_extra or {}).items():
        if name not in (each.name for each in fields(Request)) or value != getattr(request, name):
            raise PolicyFailed(f"it changed {plain(name)[:50]}, which it may not")
    notes = list(filter(None, map(plain, answer.notes[:100])))
    return replace(request, tasks=answer.tasks, job=answer.job, options=answer.options, notes=notes)
