"""Run by SkyPilot's own Python, in the namespaces. It takes the cases, the runs, and a file."""

import json
import sys
import time
from pathlib import Path

from sky import Optimizer, check, global_user_state
from sky.clouds import CloudCapability
from sky.utils import dag_utils, registry


def enable_clouds_with_prices() -> None:
    """As `sky check` would, with an account on each."""
    lists = Path.home().glob(".sky/catalogs/v8/*/vms.csv")
    clouds = [str(registry.CLOUD_REGISTRY.from_str(each.parent.name)) for each in lists]
    global_user_state.set_enabled_clouds(clouds, CloudCapability.COMPUTE, "default")
    global_user_state.set_allowed_clouds(check._get_workspace_allowed_clouds("default"), "default")


def milliseconds(text: str) -> float:
    dag = dag_utils.load_chain_dag_from_yaml_str(text)
    started = time.perf_counter()
    Optimizer.optimize(dag, quiet=True)
    if not all(task.best_resources for task in dag.tasks):
        raise SystemExit(f"Nothing fits {text}")
    return 1000 * (time.perf_counter() - started)


if __name__ == "__main__":
    cases, runs = json.loads(sys.argv[1]), int(sys.argv[2])
    enable_clouds_with_prices()
    milliseconds(next(iter(cases.values())))  # Not counted: it reads the lists.
    times = {name: [milliseconds(text) for _ in range(runs)] for name, text in cases.items()}
    Path(sys.argv[3]).write_text(json.dumps(times))
