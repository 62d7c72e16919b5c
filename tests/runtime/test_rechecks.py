"""The gateway's check of open calls, on a real Postgres, with a route that never answers."""

import asyncio
from collections import Counter
from unittest.mock import AsyncMock

import httpx
from fastapi import FastAPI

from skybus_gateway.api import visits
from skybus_gateway.api.context import Reading
from skybus_gateway.app import build_app
from skybus_gateway.identity import tokens
from skybus_gateway.limits.admission import Admission
from tests.waiting import eventually

EACH = 5


async def test_each_credential_is_checked_once_and_only_its_own_calls_end(
    settings, jetstream, monkeypatch
):
    service, api, waiting = build_app(settings()), FastAPI(), []
    gateway = api.state.gateway = service.api.state.gateway
    identity, open_calls, over = gateway.identity, visits.Visits(service), asyncio.Event()
    api.add_middleware(Admission(identity, gateway.config.last_good).around)
    api.add_middleware(open_calls.around)
    monkeypatch.setattr(visits, "RECHECK_SECONDS", 0)

    @api.get("/v1/held")
    async def held(call: Reading):
        waiting.append(call)
        await over.wait()

    http = httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://127.0.0.1")
    async with service.running(), http, asyncio.TaskGroup() as group:
        async with service.connection() as db:
            name = identity.users.built_in.name
            issued = [await tokens.issue(db, name, kind="api", expires_at=None) for _ in range(2)]
        calls = [
            group.create_task(http.get("/v1/held", headers={"Authorization": f"Bearer {text}"}))
            for _, text in issued * EACH
        ]
        await eventually(lambda: len(waiting) == len(calls))
        monkeypatch.setattr(identity, "authenticate", AsyncMock(wraps=identity.authenticate))
        monkeypatch.setattr(identity, "admit", AsyncMock(wraps=identity.admit))
        await open_calls.recheck()
        assert (identity.authenticate.await_count, identity.admit.await_count) == (2, 2)

        async with service.connection() as db:
            await tokens.revoke(db, issued[0][0].id)
        await open_calls.recheck()
        assert identity.authenticate.await_count == 4
        await asyncio.wait(calls[::2])
        over.set()
    assert Counter(call.result().status_code for call in calls[::2]) == {401: EACH}
    assert Counter(call.result().status_code for call in calls[1::2]) == {200: EACH}
