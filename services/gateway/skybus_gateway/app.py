"""Wires the gateway together."""

from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from skybus_gateway import handlers, line, upkeep
from skybus_gateway.api import problems, versioning
from skybus_gateway.api.context import Gateway
from skybus_gateway.api.job_access import JobAccess, revoke_tokens
from skybus_gateway.api.observing import Measured
from skybus_gateway.api.visits import RECHECK_SECONDS, Visits, answer_refusal
from skybus_gateway.console.serving import serve_console
from skybus_gateway.diagnostics import streams
from skybus_gateway.events import subscribers
from skybus_gateway.identity.gate import Identity
from skybus_gateway.limits.admission import Admission
from skybus_gateway.limits.sizes import Sized
from skybus_gateway.policy.reviewer import Reviewer
from skybus_gateway.policy.settings import guarded_config
from skybus_gateway.routes import (
    alerts,
    audit,
    buckets,
    budgets,
    catalog,
    clusters,
    configuration,
    console_sign_in,
    costs,
    diagnostics,
    events,
    inventory,
    job_views,
    jobs,
    log_search,
    logs,
    managed,
    managed_lists,
    plans,
    pools,
    requests,
    saves,
    secrets,
    server,
    serving,
    sign_in,
    ssh,
    tokens,
    tunnels,
    uploads,
    users,
    utilisation,
    volumes,
    workspaces,
)
from skybus_gateway.uploads import Uploads, collecting, parts, register
from skybus_gateway.vault import Vault, rotation
from skybus_shared.contracts.api_access import IssueJobToken, OpenApiLine, RevokeJobTokens
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.jobs import JobEvent
from skybus_shared.contracts.requests import AnswerRequest, ForgetSecrets, RevealSecrets
from skybus_shared.contracts.uploads import ForgetUploads
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings


def build_app(settings: Settings) -> Service:
    service = Service("gateway", settings, migrations=Path(__file__).parent / "migrations")
    vault = Vault(settings)
    service.on_start(partial(rotation.start, service, vault))

    service.handle(AnswerRequest, handlers.answer_request)
    service.handle(JobEvent, handlers.note_job)
    service.handle(ForgetSecrets, handlers.forget_secrets)
    service.handle(ForgetUploads, register.forget_uploads)
    service.handle(RevokeJobTokens, revoke_tokens)

    service.answer_from_database(RevealSecrets, vault.reveal)

    service.every(line.OVERDUE.total_seconds(), "lines", partial(line.mend, service))
    service.repeat("subscribers", partial(subscribers.serve, service.bus))
    service.before_scrape(partial(streams.set_gauges, service.bus))

    config = guarded_config(settings.home.config_file)
    reviewer = Reviewer(settings.home.config_file.parent)
    service.every(60, "end of the policy's idle processes", reviewer.workers.end_idle)
    service.repeat("clean-up of old records", partial(upkeep.forget_old, service, config))
    files = Uploads(service, config)
    service.reconcile(parts.JOIN, files.parts.join, limit=parts.MAX_WAITING)
    service.reconcile(collecting.COLLECT, files.collector.collect, limit=1)
    service.on_start(files.collector.schedule)
    gateway = Gateway(service, Identity(service, config, vault), vault, files, config, reviewer)
    service.on_start(partial(gateway.identity.users.refuse_namesake, service))
    service.api = _build_api(gateway)
    return service


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return problems.relabel(super().openapi())


def _build_api(gateway: Gateway) -> FastAPI:
    api = _Api(
        title="Skybus",
        version=server.VERSION,
        summary="Run AI work on any compute, from SkyPilot task files.",
        license_info={"name": "Apache 2.0", "identifier": "Apache-2.0"},
        docs_url=None,  # These pages load their scripts from other hosts.
        redoc_url=None,
        responses=problems.DOCUMENTED,
        exception_handlers=problems.HANDLERS | {Refusal: answer_refusal},
        generate_unique_id_function=lambda route: route.name,
        telemetry={
            "tracer_provider": gateway.service.tracing.provider,
            "exclude": lambda scope: not scope["path"].startswith("/v1/"),
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "auto_configure": False,
        },
    )
    api.state.gateway = gateway
    api.add_middleware(Admission(gateway.identity, gateway.config.last_good).around)
    api.add_middleware(problems.Guarded)
    api.add_middleware(Sized, lambda: gateway.config.last_good().limits)
    visits = Visits(gateway.service)
    gateway.service.every(RECHECK_SECONDS, "check of open calls' rights", visits.recheck)
    api.add_middleware(visits.around)
    api.add_middleware(versioning.Versioned)
    api.add_middleware(Measured)
    job_access = JobAccess(gateway.service, gateway.identity, visits, api)
    gateway.service.answer(IssueJobToken, job_access.issue_token)
    gateway.service.answer(OpenApiLine, job_access.open_line)
    for module in (
        clusters,
        jobs,
        logs,
        log_search,
        managed_lists,
        managed,
        job_views,
        saves,
        pools,
        serving,
        requests,
        plans,
        catalog,
        inventory,
        utilisation,
        events,
        alerts,
        costs,
        budgets,
        diagnostics,
        uploads,
        buckets,
        volumes,
        secrets,
        tunnels,
        ssh,
        sign_in,
        console_sign_in,
        users,
        tokens,
        workspaces,
        audit,
        server,
        configuration,
    ):
        api.include_router(module.router)
    serve_console(api)
    return api
