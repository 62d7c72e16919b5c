"""The keys of managed jobs: sweeps, deadlines, schedules and artifacts."""

from datetime import UTC, datetime

import pytest

from skybus_shared.spec import MAX_SWEEP, Workload, describe

MOMENT = datetime(2031, 5, 1, 10, tzinfo=UTC)
ESTIMATED = "estimated_duration: 1h\n"
GROUP = "name: g\nexecution: parallel\n---\nname: a\n"
HUNDRED = str(list(range(100)))

READ = {
    "one artifact": ("artifacts: out/*.pt", {}, "artifacts", ["out/*.pt"]),
    "values as spelled": ("matrix: {A: [1.10, no]}", {}, "matrix", {"A": ["1.10", "no"]}),
    "a lone value": ("matrix: {A: 010}", {}, "matrix", {"A": ["010"]}),
    "the matrix wins": ("envs: {A: , B: 1, C: 2}\nmatrix: {A: 1, B: 2}", {}, "envs", {"C": "2"}),
    "--env narrows": ("matrix: {A: [1, 2]}", {"env": {"A": "7"}}, "matrix", {"A": ["7"]}),
    "the largest sweep": (f"matrix: {{A: {HUNDRED}, B: {HUNDRED}}}", {}, "copies", MAX_SWEEP),
    "a lone task's limit": ("max_parallel: 2", {}, "max_parallel", 2),
    "a time limit": ("max_duration: 2h", {}, "max_duration", 7200),
    "a time limit cleared": ("max_duration: 2h", {"max_duration": "none"}, "max_duration", None),
    "an interval": ("checkpoint_interval: 0.1", {}, "checkpoint_interval", 0.1),
    "time allowed": (ESTIMATED + "deadline: 1h", {}, "deadline", 3600),
    "a moment": (ESTIMATED + "deadline: 2031-05-01T10:00:00Z", {}, "deadline", MOMENT),
    "an offset": (ESTIMATED + "deadline: 2031-05-01 12:00+02:00", {}, "deadline", MOMENT),
    "a moment from code": (ESTIMATED, {"deadline": MOMENT}, "deadline", MOMENT),
    "the fastest alternative counts": (
        "deadline: 2h\nresources: {any_of: [{estimated_duration: 1h}, {estimated_duration: 3h}]}",
        {},
        "deadline",
        7200,
    ),
    "a flag's estimate holds everywhere": (
        "resources: {estimated_duration: 9h}",
        {"deadline": "2h", "estimated_duration": "1h"},
        "estimated_duration",
        3600,
    ),
}


@pytest.mark.parametrize(("text", "flags", "key", "value"), READ.values(), ids=list(READ))
def test_a_task_reads_and_survives_json(read, text, flags, key, value):
    workload = read(text, **flags).workload
    assert getattr(workload.tasks[0], key) == value
    assert Workload.model_validate_json(workload.model_dump_json()) == workload


BERLIN = "schedule: {cron: '0 3 * * *', time_zone: Europe/Berlin}\n"
SCHEDULES = {
    "in a lone task": ("schedule: 0  3 * * *\nrun: x", {}, ("0 3 * * *", "UTC")),
    "a shorthand": ("schedule: '@Weekly'", {}, ("0 0 * * 0", "UTC")),
    "a header of its own": (BERLIN + "---\nrun: x", {}, ("0 3 * * *", "Europe/Berlin")),
    "a flag keeps the zone": (BERLIN, {"schedule": "@hourly"}, ("0 * * * *", "Europe/Berlin")),
    "a zone alone": (
        "schedule: '@daily'",
        {"time_zone": "Asia/Tokyo"},
        ("0 0 * * *", "Asia/Tokyo"),
    ),
    "cleared": (BERLIN, {"schedule": "none"}, None),
}


@pytest.mark.parametrize(("text", "flags", "wanted"), SCHEDULES.values(), ids=list(SCHEDULES))
def test_schedules(read, text, flags, wanted):
    workload = read(text, **flags).workload
    schedule = workload.schedule
    assert (schedule and (schedule.cron, schedule.time_zone), len(workload.tasks)) == (wanted, 1)


def test_a_header_limits_the_job_and_a_task_its_copies(read):
    text = "max_parallel: 3\n" + BERLIN + "---\nmatrix: {A: [1, 2]}\nmax_parallel: 1\n---\nrun: x"
    described = describe(read(text).workload)
    assert described["schedule"] == {"cron": "0 3 * * *", "time_zone": "Europe/Berlin"}
    assert [part["max_parallel"] for part in (described, *described["tasks"])] == [3, 1, None]
    assert read(text, max_parallel=9).workload.max_parallel == 9


def test_a_list_without_brackets_is_warned_about(read):
    [warning] = read("matrix:\n  A: 1, 2\n  B: '1, 2'").warnings
    assert warning.startswith("task.yaml:2: matrix.A is one value")


def test_a_pool_grows_at_once_and_preempts_only_if_told(read_task):
    pool = read_task("pool: {max_workers: 3}").pool.with_defaults()
    assert (pool.upscale_delay_seconds, pool.preemption_grace_seconds) == (0, None)
    assert read_task("pool: {preemption_grace_seconds: 1m}").pool.preemption_grace_seconds == 60


REFUSED = {
    "a URL": ("artifacts:\n- a\n- s3://b", {}, ":3: artifacts[1]: 's3://b' is not a path on"),
    "an empty path": ("artifacts: ''", {}, ":1: artifacts: '' is not a path on the node"),
    "many artifacts": (f"artifacts: {list(range(101))}", {}, "at most 100 items"),
    "for ever": ("pool: {downscale_delay_seconds: 99999999999}", {}, "1000000000"),
    "no values": ("matrix:\n  A: []", {}, ":2: matrix.A has no values"),
    "a nested value": ("matrix:\n  A:\n  - [1]", {}, ":3: matrix.A: expected one value"),
    "a bad name": ("matrix: {a-b: 1}", {}, ":1: matrix: 'a-b' is not a variable's name"),
    "a list": ("matrix: [1]", {}, ":1: matrix: expected a map of names"),
    "a secret": ("matrix: {A: 1}", {"secrets": {"A": "x"}}, "matrix.A: this is a secret's name"),
    "in a mount": ("matrix: {A: 1}\nfile_mounts: {/d: ./$A}", {}, ":2: file_mounts: A differs"),
    "one too many": (
        f"run: x\n---\nmatrix: {{A: {HUNDRED}, B: {HUNDRED}}}",
        {},
        ":3: matrix: the file makes more than 10,000 tasks",
    ),
    "far too many": (
        "matrix:\n" + "".join(f"  A{n}: [1, 2]\n" for n in range(200)),
        {},
        "more than 10,000 tasks",
    ),
    "none at once": ("max_parallel: 0", {}, ":1: max_parallel: must be greater than or equal to 1"),
    "too often": ("checkpoint_interval: 0.01", {}, "must be at least 0.1 seconds"),
    "no estimate": ("deadline: 1h", {}, ":1: deadline: needs 'estimated_duration' too"),
    "an alternative with no estimate": (
        "deadline: 2h\nresources: {any_of: [{estimated_duration: 1h}, {cpus: 2}]}",
        {},
        "needs 'estimated_duration'",
    ),
    "too soon": (
        ESTIMATED,
        {"deadline": "5m"},
        "--deadline: 300s is less than the estimated 3600s",
    ),
    "no offset": (ESTIMATED + "deadline: 2031-05-01 10:00", {}, "which time zone it is in. End it"),
    "no such day": (ESTIMATED + "deadline: 2031-02-30T10:00Z", {}, "is not a moment"),
    "words": (ESTIMATED + "deadline: tomorrow", {}, "neither a duration nor a moment"),
    "a moment each day": (ESTIMATED + BERLIN, {"deadline": MOMENT}, "cannot suit a schedule"),
    "seconds too": ("schedule: 0 0 3 * * *", {}, ":1: schedule: '0 0 3 * * *' is not five cron"),
    "unquoted": ("schedule: */5 * * * *", {}, "as a glob or cron may, needs quotes"),
    "no such hour": ("schedule: 0 25 * * *", {}, "has a bad hour"),
    "never": ("schedule: 0 0 */30 2 1#2", {}, "never comes"),
    "a bad flag": ("run: x", {"schedule": "soon"}, "--schedule: 'soon' is not five cron fields"),
    "a misspelt zone": (BERLIN.replace("lin", "ln"), {}, "Did you mean 'Europe/Berlin'?"),
    "a path for a zone": (BERLIN, {"time_zone": "../x"}, "--time-zone: '../x' is not a time zone"),
    "a zone alone": ("run: x", {"time_zone": "UTC"}, "--time-zone: there is no schedule"),
    "one task's schedule": (
        "run: x\n---\n" + BERLIN,
        {},
        ":3: schedule: this belongs to the whole",
    ),
    "a swept group": (GROUP + "matrix: {A: 1}", {}, ":5: matrix: a job group cannot have this"),
    "a group's deadline": (GROUP + ESTIMATED + "deadline: 2h", {}, ":6: deadline: a job group"),
    "a limited group": (GROUP, {"max_parallel": 1}, "--max-parallel: a job group cannot have this"),
    "a huge pool": ("pool: {workers: 1001}", {}, "must be less than or equal to 1000"),
}


@pytest.mark.parametrize(("text", "flags", "words"), REFUSED.values(), ids=list(REFUSED))
def test_refusals_name_the_line_and_the_cause(refusal, text, flags, words):
    assert words in refusal(text, **flags)
