"""The health of every service, as its replicas report it."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import Field

from skybus_shared.contracts.base import SERVER, Model, Refusal
from skybus_shared.contracts.diagnostics import Replica
from skybus_shared.contracts.inventory import CountAgents
from skybus_shared.runtime import roll_call
from skybus_shared.runtime.database import SCHEMAS
from skybus_shared.runtime.service import Service
from skybus_shared.versions import rank

OK = "ok"
# A standalone server has no load balancer until a service needs one.
EVERYONE = (*SCHEMAS, "load-balancer")


class Health(Model):
    ok: bool
    services: dict[str, str] = Field(description="`ok`, or why its work is not moving.")
    warnings: list[str] = Field(description="Settings that are not honoured.")
    versions: dict[str, list[str]] = Field(description="Of each service's replicas.")
    agents: dict[str, int] = Field(default={}, description="How many nodes run each version.")


async def check(service: Service) -> Health:
    health = await summarise(service, await roll_call.call(service.bus, EVERYONE, "health"))
    if health.services["provisioner"] == OK:
        with suppress(Refusal):
            agents = await service.bus.ask(CountAgents(**SERVER), patience=0)
            return health.model_copy(update={"agents": agents.releases})
    return health


async def summarise(gateway: Service, replicas: Sequence[Replica]) -> Health:
    # With NATS there, the gateway would at least have heard itself.
    silent = "not answering" if replicas else "unknown without NATS"
    states: dict[str, str] = dict.fromkeys(SCHEMAS, silent)
    for name in {replica.service for replica in replicas}:
        troubles = {each.trouble for each in replicas if each.service == name and each.trouble}
        states[name] = "; ".join(sorted(troubles)) or OK
    if states[gateway.name] == silent:
        states[gateway.name] = await gateway.trouble() or OK
    warnings = sorted({warning for replica in replicas for warning in replica.warnings})
    versions = {
        name: sorted({each.version for each in replicas if each.service == name}, key=rank)
        for name in sorted({replica.service for replica in replicas})
    }
    return Health(
        ok=set(states.values()) == {OK}, services=states, warnings=warnings, versions=versions
    )
