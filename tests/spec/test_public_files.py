"""Public task files, against what SkyPilot makes of each."""

import json
import os
from pathlib import Path

import pytest

from skybus_shared.spec import Overrides, SpecError, Workload, describe, load

FOLDER = Path(os.environ.get("SKYBUS_TEST_DATA", "")) / "tasks"
AVAILABLE = "SKYBUS_TEST_DATA" in os.environ and (FOLDER / "expected.jsonl").exists()
LINES = (FOLDER / "expected.jsonl").read_text().splitlines() if AVAILABLE else []
RECORDS = [json.loads(line) for line in LINES]
ACCEPTED = [record for record in RECORDS if record["accepted"]]

pytestmark = pytest.mark.skipif(
    not AVAILABLE, reason="SKYBUS_TEST_DATA does not name a folder with tasks/expected.jsonl"
)


def load_record(record):
    source = (FOLDER / record["file"]).read_bytes()
    return load(source, Overrides(env=record["placeholder_envs"]), filename=record["file"])


def resource_facts(resources):
    same = ("cloud", "region", "zone", "cpus", "memory", "use_spot", "disk_size", "ports")
    facts = {key: resources[key] for key in (*same, "image_id", "instance_type")}
    facts["accelerators"] = None
    for name, count in (resources["accelerators"] or {}).items():
        facts["accelerators"] = {"name": name, "count": count}
    return facts


def service_facts(task):
    if pool := task["pool"]:
        low, high, path = pool["workers"] or pool["min_workers"], pool["max_workers"], "/"
    elif service := task["service"]:
        policy = service["replica_policy"] or {"min_replicas": service["replicas"]}
        low, high = policy["min_replicas"], policy.get("max_replicas")
        path = service["readiness_probe"]["path"]
    else:
        return None
    return {"pool": bool(pool), "readiness_path": path, "min_replicas": low, "max_replicas": high}


def task_facts(task):
    return {
        "name": task["name"],
        "num_nodes": task["num_nodes"],
        "has_setup": bool(task["setup"]),
        "has_run": bool(task["run"]),
        "env_names": list(task["envs"]),
        "secret_names": list(task["secrets"]),
        "file_mount_destinations": list(task["file_mounts"]),
        "resources_ordered": task["resources_ordered"],
        "resources": [resource_facts(resources) for resources in task["resources"]],
        "service": service_facts(task),
    }


def comparable(facts):
    """Without the order of sets, and with SkyPilot's '32.0+' written as '32+'."""
    resources = [
        json.dumps({**r, "memory": r["memory"] and r["memory"].replace(".0", "")}, sort_keys=True)
        for r in facts["resources"]
    ]
    sets = {key: sorted(facts[key]) for key in ("env_names", "secret_names")}
    return {
        **facts,
        **sets,
        "file_mount_destinations": sorted(facts["file_mount_destinations"]),
        "resources": resources if facts["resources_ordered"] else sorted(resources),
    }


def test_the_whole_set_is_there():
    assert (len(ACCEPTED), len(RECORDS)) == (287, 294)


@pytest.mark.parametrize("record", ACCEPTED, ids=lambda record: record["file"])
def test_an_accepted_file_has_the_recorded_facts(record):
    workload = load_record(record).workload
    described = json.loads(json.dumps(describe(workload)))

    assert (described["kind"], described["name"]) == (record["kind"], record["dag_name"])
    found = [comparable(task_facts(task)) for task in described["tasks"]]
    assert found == [comparable(task) for task in record["tasks"]]
    assert Workload.model_validate_json(workload.model_dump_json()) == workload


# A word in the reason for SkyPilot's refusal, and what Skybus says to the same file.
REFUSALS = {
    "bucket name": "a bucket needs a 'name' or a 'source'",
    "target_qps_per_replica": "a range of replicas needs 'target_qps_per_replica'",
    "working_dir": "unknown key 'working_dir'. Did you mean 'workdir'?",
}


def test_six_refused_files_are_refused_for_the_same_cause_and_spot_recovery_loads():
    refused = [record for record in RECORDS if not record["accepted"]]
    [old_spelling] = [record for record in refused if "spot_recovery" in record["reason"]]
    assert load_record(old_spelling).workload.tasks[0].resources[0].job_recovery is not None

    refused.remove(old_spelling)
    assert len(refused) == 6
    for record in refused:
        [message] = [text for word, text in REFUSALS.items() if word in record["reason"]]
        with pytest.raises(SpecError) as caught:
            load_record(record)
        assert message in str(caught.value)
        assert all(problem.line for problem in caught.value.problems)
