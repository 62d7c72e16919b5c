"""What an admin policy is shown of a task, and what is made of its edits."""

import json
from pathlib import Path

import pytest

from skybus_shared.spec import SpecError, load
from skybus_shared.spec.revising import editable_job, editable_task, revise

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*/*.yaml"))
SERVICE = """
secrets: {TOKEN: hunter2}
service: {bearer_token: hunter3, replicas: 1}
resources: {accelerators: [L4, 'H100:8'], autostop: 5}
config: {gcp: {vpc_name: own}}
run: serve
"""


def edited(text, edit):
    workload = load(text).workload
    job, tasks = editable_job(workload), [*map(editable_task, workload.tasks)]
    assert "hunter" not in json.dumps(tasks)
    edit(job, tasks)
    return workload, revise(workload, job, json.loads(json.dumps(tasks)))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_edit_changes_nothing_else(path):
    def edit(_, tasks):
        for resources in (each for task in tasks for each in task["resources"]):
            resources["labels"] = {"team": "a"}

    before, after = edited(path.read_text(), edit)
    for old, new in zip(before.tasks, after.tasks, strict=True):
        labelled = [each.model_copy(update={"labels": {"team": "a"}}) for each in old.resources]
        assert new.model_dump() == old.model_copy(update={"resources": labelled}).model_dump()
        assert ("num_nodes" in new.model_fields_set) == ("num_nodes" in old.model_fields_set)


def test_edits_are_read_as_a_file_is_and_the_hidden_token_comes_back():
    def edit(job, tasks):
        tasks[0]["service"]["replicas"] = 2
        tasks[0]["resources"][1] = {"infra": "aws/us-east-1", "gpus": "A10G:1"}
        tasks[0]["config"]["docker"] = {"run_options": "--init"}
        tasks[0]["max_duration"] = "2h"
        job["schedule"] = "@daily"

    workload = edited(SERVICE, edit)[1]
    [task] = workload.tasks
    assert (task.service.replicas, task.service.bearer_token) == (2, "hunter3")
    assert [(each.region, each.accelerators) for each in task.resources] == [
        (None, {"L4": 1}),
        ("us-east-1", {"A10G": 1}),
    ]
    assert (task.resources_ordered, task.max_duration) == (True, 7200)
    assert (task.config.docker.run_options, task.config.own()) == (
        ["--init"],
        ["config.gcp.vpc_name"],
    )
    assert workload.schedule.cron == "0 0 * * *"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_nodes": 0}, "num_nodes: must be greater"),
        ({"num_node": 2}, "Did you mean 'num_nodes'"),
        ({"resources": []}, "no alternative is left"),
        ({"resources": [{"cpus": "many"}]}, "not a number of CPUs"),
        ({"resources": [None]}, "expected a list of maps"),
        ({"envs": {"A B": "x"}}, "not a variable's name"),
        ({"envs": {"TOKEN": "x"}}, "both a variable and a secret"),
        ({"run": "a\0"}, "NUL"),
        ({"secrets": ["OTHER"]}, "'OTHER' has no value"),
        ({"file_mounts": {"/keys": "~/.ssh"}}, "a local path that the task did not name"),
        ({"depends_on": ["nothing"]}, "no task is named"),
        ({"config": {"admin_policy": "x"}}, "unknown key"),
    ],
)
def test_a_bad_edit_is_named(changes, cause):
    with pytest.raises(SpecError, match=cause):
        edited(SERVICE, lambda _, tasks: tasks[0].update(changes))


def test_tasks_are_neither_added_nor_dropped():
    with pytest.raises(SpecError, match="expected 2 tasks, found 1"):
        edited("run: a\n---\nrun: b", lambda _, tasks: tasks.pop())
