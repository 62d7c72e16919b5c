"""The provisioner, killed with SIGKILL the first time that it reaches each step, and run again.

A step is the moment before or after a commit that changes a cluster, or a call to the cloud. It is
named by what it does, and each name is written to a file.
"""

import os
import signal
import sys
from contextlib import asynccontextmanager
from importlib.metadata import entry_points
from pathlib import Path

import skybus_provisioner.app  # noqa: F401 (Loaded once, so that each life starts at once.)
from skybus_provisioner import lifecycle
from skybus_provisioner.editing import Edit
from skybus_provisioner.providers.sim import SimProvider
from skybus_shared.link import bundle
from skybus_shared.runtime import leases, topology
from skybus_shared.runtime.service import Service
from skybus_standalone import run

STEPS = Path(sys.argv[1])


def step(name):
    if name not in STEPS.read_text().splitlines():
        with STEPS.open("a") as file:
            file.write(f"{name}\n")
        os.kill(os.getpid(), signal.SIGKILL)


def mortal_call(name):
    real = getattr(SimProvider, name)

    async def call(provider, node):
        step(f"before {name}")
        try:
            result = await real(provider, node)
        except Exception as error:
            step(f"after {name}: {type(error).__name__}" + " (timed out)" * ("timed" in str(error)))
            raise
        alive = any(each.key == node.key for each in await provider.inventory(ended=False))
        step(f"after {name}: {'seen' if result else 'nothing'}, {'alive' if alive else 'absent'}")
        return result

    return call


def mortal_volume_call(name):
    real = getattr(SimProvider, name)

    async def call(provider, request):
        step(f"before {name} {request.terms.size}")
        await real(provider, request)
        step(f"after {name} {request.terms.size}")

    return call


def changes(edit):
    """Which fields an edit changes, with the new values of those that have few."""
    for row in edit.cluster, *edit.nodes:
        saved = edit._saved.get(row.id)
        if saved is None:
            yield f"new {type(row).__name__}"
            continue
        for key in "wanted", "state", "role", "linked":
            if key in saved and saved[key] != getattr(row, key):
                yield f"{key}={getattr(row, key)}"
        for key in "machine", "called_at", "reclaim_at", "usage_id":
            if key in saved and bool(saved[key]) != bool(getattr(row, key)):
                yield f"{key} {'set' if getattr(row, key) else 'cleared'}"


def instrument():
    save, transaction = Edit.save, Service.transaction

    async def noted_save(edit):
        vars(edit.tx).setdefault("changes", set()).update(changes(edit))
        return await save(edit)

    @asynccontextmanager
    async def mortal_transaction(service):
        async with transaction(service) as tx:
            yield tx
            made = sorted(vars(tx).get("changes", ()))
            for change in made:
                step(f"before commit: {change}")
        for change in made:
            step(f"after commit: {change}")

    Edit.save, Service.transaction = noted_save, mortal_transaction
    for name in "launch", "find", "terminate":
        setattr(SimProvider, name, mortal_call(name))
    for name in "create_volume", "delete_volume":
        setattr(SimProvider, name, mortal_volume_call(name))
    # Only so that the test waits less.
    topology.ACK_WAIT_SECONDS, lifecycle.UNDER_WAY_SECONDS = 0.5, 0.2
    leases.backoff = lambda failures, longest: 0.1


def main():
    instrument()
    bundle.build()
    for provider in entry_points(group="skybus.providers"):
        provider.load()
    while True:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            os._exit(run.main(sys.argv[2:]))

        def leave(*_, child=child):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            os._exit(0)

        signal.signal(signal.SIGTERM, leave)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        # It is not reaped yet, so its id stays its own for as long as `leave` may use it.
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            sys.exit("the provisioner ended by itself")


main()
