"""Each check passes a sound campaign, and fails on evidence of what it is there to find."""

from dataclasses import replace

import pytest

from tests.chaos.checker import CHECKS, judge
from tests.chaos.evidence import Evidence, Job, Logs, Machine, Run, Strike

LOST, TWICE, NEEDLESS, LIVE, CANCEL, LOG, LEFT, LEDGER, VACUOUS, OTHER = CHECKS
FIRST, SECOND = "attempt 1, rank 0", "attempt 2, rank 0"
OUTPUT = "one\ntwo\nthree\n"
NO_ROOM = "the node could not start it: [Errno 28] No space left on device"


class Case:
    """A sound campaign, to spoil. The managed job has been preempted once."""

    def __init__(self):
        self.jobs, self.runs = {}, {}
        for kind in "cluster", "managed", "pool":
            self._add(kind, kind, status="SUCCEEDED")
        for how in "cancel", "stop", "down":
            self._add(how, "cluster", status="CANCELLED", cancelled_by=how, last_attempt=1)
        self.runs["second"] = replace(self.runs["managed"], attempt=2, began=21, last_seen=25)
        self.change_run("managed", machine="taken", finished=False)
        self.give("managed", OUTPUT, SECOND)
        self.jobs["managed"].stored.is_cut_short = True
        self.evidence = Evidence(
            planned=[("preempt", "warned")],
            strikes=[Strike("preempt", "warned", 15, 16, "taken")],
            jobs=[],
            runs=[],
            machines=[Machine("kept", "TERMINATED", 0.5), Machine("taken", "PREEMPTED", 0.25)],
            processes=[],
            ledger={"kept": 0.5, "taken": 0.25},
            answers=10,
            troubles=[],
        )

    def _add(self, name, kind, status, **more):
        job = self.jobs[name] = Job(name, kind, 1, 5, status=status, last_status=status, **more)
        job.ended_by, job.followed.ended, job.stored.ended = 30, True, True
        self.runs[name] = Run(name, 1, 0, "kept", 10, 20, status == "SUCCEEDED", OUTPUT)
        self.give(name, OUTPUT)

    def change(self, **values):
        vars(self.evidence).update(values)

    def change_job(self, name, **values):
        if "status" in values:
            values.setdefault("last_status", values["status"])
        vars(self.jobs[name]).update(values)

    def change_run(self, name, **values):
        vars(self.runs[name]).update(values)

    def run_again(self, name, **values):
        run = self.runs["again"] = replace(self.runs[name], **values)
        self.give(name, OUTPUT, run.log)

    def give(self, name, text, log=FIRST):
        for reader in self.jobs[name].followed, self.jobs[name].stored:
            reader.texts[log] = text

    def add_job(self, **values):
        """One that has never run."""
        readers = {"followed": Logs(ended=True), "stored": Logs(ended=True)}
        self.jobs["extra"] = Job("extra", "cluster", 1, 5, ended_by=30, **readers)
        self.change_job("extra", **values)

    def strike(self, *strike):
        self.evidence.strikes.append(Strike(*strike))

    def failed_checks(self):
        self.change(jobs=[*self.jobs.values()], runs=[*self.runs.values()])
        return set(judge(self.evidence))


def no_room(case, began, ended):
    case.add_job(status="FAILED", reason=NO_ROOM)
    case.strike("fill", "nodes", began, ended, "nodes")


def no_room_at_work(case):
    case.add_job(status="FAILED", reason=NO_ROOM)
    case.runs["extra"] = replace(case.runs["cancel"], job="extra")
    case.give("extra", OUTPUT)
    case.strike("fill", "nodes", 19, 22, "nodes")


def no_room_to_recover(case, reason="its checkpoint folder: No space left on device"):
    case.add_job(kind="managed", status="FAILED", reason=reason)
    case.runs["extra"] = replace(case.runs["managed"], job="extra")
    case.give("extra", OUTPUT)
    case.strike("fill", "nodes", 19, 22, "nodes")


def worker_struck(case, action, target, moment, *, is_told=True):
    case.give("pool", "one\n")
    case.jobs["pool"].stored.is_cut_short = is_told
    case.strike(action, target, moment, moment, "kept")


def second_attempt(case, *fault):
    case.run_again("pool", attempt=2, began=22, last_seen=24)
    case.strike(*fault)


def recovers_after_cancel(case):
    case.run_again("cancel", attempt=2, began=22, last_seen=24)
    case.change_run("cancel", machine="taken")


def follower_falls_short(case, job, paused_until):
    case.jobs[job].followed.texts[FIRST] = "one\n"
    case.strike("pause", "provisioner", 12, paused_until, "provisioner.a")


def cut_short(case, full_until, *, is_told):
    case.give("pool", "one\n")
    case.jobs["pool"].stored.is_cut_short = is_told
    case.strike("fill", "nodes", 12, full_until, "nodes")


def sold_elsewhere(case):
    case.change(ledger={"kept": 0.25, "taken": 0.5})


SOUND = {
    "as it is": lambda c: None,
    "a refused job that never ran": lambda c: c.add_job(refusal="its cluster is not up"),
    "a job that fails on a full disk": lambda c: no_room(c, 6, 8),
    "output that went with a preempted machine": lambda c: c.give("managed", "on"),
    "a recovery that finds a full disk": no_room_to_recover,
    "output that went with its runner": lambda c: worker_struck(
        c, "kill", "runner", 15, is_told=False
    ),
    "output that went with its worker": lambda c: worker_struck(c, "preempt", "any", 31),
    "an attempt after a killed runner": lambda c: second_attempt(
        c, "kill", "runner", 19, 20, "kept"
    ),
    "last lines that a frozen provisioner held": lambda c: follower_falls_short(c, "managed", 21),
    "last lines that found no room": lambda c: cut_short(c, 21, is_told=True),
    "a last line that a cancel came before": lambda c: c.give("cancel", "one\ntwo\n"),
    "a node's own line": lambda c: c.give("pool", "one\nskybus: a notice\ntwo\nthree\n"),
    "a fault that bit at its second try": lambda c: c.strike("preempt", "warned", 1, 2, None),
    "a rounded charge": lambda c: c.evidence.ledger.update(kept=0.50000001),
}
UNSOUND = {
    "a job that never ends": (LOST, lambda c: c.add_job()),
    "a job that fails": (LOST, lambda c: c.add_job(status="FAILED_DRIVER")),
    "a cancel that nobody asked for": (LOST, lambda c: c.add_job(status="CANCELLED")),
    "a success that never ran": (LOST, lambda c: c.add_job(status="SUCCEEDED")),
    "a success that was cut short": (LOST, lambda c: c.change_run("pool", finished=False)),
    "a success that lacks a rank": (LOST, lambda c: c.change_job("pool", ranks=2)),
    "an outcome that changes": (LOST, lambda c: c.change_job("pool", last_status="FAILED")),
    "a refused job that ran": (LOST, lambda c: c.change_job("pool", refusal="no")),
    "no room, though the disk filled before": (LOST, lambda c: no_room(c, 1, 2)),
    "no room, though the disk filled after": (LOST, lambda c: no_room(c, 31, 32)),
    "a managed job that is not moved on": (LOST, lambda c: no_room_to_recover(c, NO_ROOM)),
    "no room for a job that was at work": (LOST, no_room_at_work),
    "a job that outlives its outcome": (LOST, lambda c: c.change_run("pool", last_seen=31)),
    "an attempt after a killed service": (
        NEEDLESS,
        lambda c: second_attempt(c, "kill", "job-controller", 19, 20, "job-controller.a"),
    ),
    "an attempt after a killed agent": (
        NEEDLESS,
        lambda c: second_attempt(c, "kill", "agent", 19, 20, "kept"),
    ),
    "an attempt after another's preemption": (
        NEEDLESS,
        lambda c: second_attempt(c, "preempt", "any", 19, 20, "taken"),
    ),
    "an attempt before the preemption": (
        NEEDLESS,
        lambda c: second_attempt(c, "preempt", "any", 23, 23, "kept"),
    ),
    "a second start": (TWICE, lambda c: c.run_again("pool", began=22, last_seen=24)),
    "an attempt that outlives the next's start": (LIVE, lambda c: c.change_run("second", began=19)),
    "an old attempt that starts late": (
        LIVE,
        lambda c: c.change_run("managed", began=26, last_seen=27),
    ),
    "an old attempt on another rank": (
        LIVE,
        lambda c: c.run_again("managed", rank=1, last_seen=22),
    ),
    "a cancelled job that is not": (CANCEL, lambda c: c.change_job("stop", status="FAILED")),
    "a cancelled job that runs on": (CANCEL, lambda c: c.change_run("cancel", last_seen=31)),
    "a cancelled job that recovers": (CANCEL, recovers_after_cancel),
    "a lost byte": (LOG, lambda c: c.give("pool", "one\nto\nthree\n")),
    "a lost byte before a preemption": (LOG, lambda c: c.give("managed", "oe\n")),
    "a repeated line": (LOG, lambda c: c.give("pool", "one\ntwo\ntwo\nthree\n")),
    "a repeated last line": (LOG, lambda c: c.give("pool", OUTPUT + "three\n")),
    "a lost last line": (LOG, lambda c: c.give("pool", "one\ntwo\n")),
    "two lost lines at a cancel": (LOG, lambda c: c.give("cancel", "one\n")),
    "a worker that was taken long after": (LOG, lambda c: worker_struck(c, "preempt", "any", 99)),
    "a lost worker that nobody is told of": (
        LOG,
        lambda c: worker_struck(c, "preempt", "any", 19, is_told=False),
    ),
    "a runner of an earlier job": (LOG, lambda c: worker_struck(c, "kill", "runner", 2)),
    "output that nobody wrote": (LOG, lambda c: c.give("pool", OUTPUT, SECOND)),
    "a full disk that nobody is told of": (LOG, lambda c: cut_short(c, 21, is_told=False)),
    "a disk that had room again": (LOG, lambda c: cut_short(c, 14, is_told=True)),
    "a gap": (LOG, lambda c: vars(c.jobs["pool"].stored).update(missing_bytes=4)),
    "a follower that misses a line": (LOG, lambda c: c.jobs["pool"].followed.texts.clear()),
    "one that a preemption leaves behind": (LOG, lambda c: follower_falls_short(c, "managed", 14)),
    "one that a pause leaves behind": (LOG, lambda c: follower_falls_short(c, "pool", 21)),
    "a follower that never ends": (
        LOG,
        lambda c: vars(c.jobs["pool"].followed).update(ended=False),
    ),
    "a running machine": (LEFT, lambda c: vars(c.evidence.machines[0]).update(status="RUNNING")),
    "a stopped machine": (LEFT, lambda c: vars(c.evidence.machines[0]).update(status="STOPPED")),
    "a process": (LEFT, lambda c: c.change(processes=["bash"])),
    "a machine that the ledger lacks": (LEDGER, lambda c: c.evidence.ledger.pop("taken")),
    "a machine that the cloud lacks": (LEDGER, lambda c: c.evidence.ledger.update(ghost=0.1)),
    "a thousandth of a cent": (LEDGER, lambda c: c.evidence.ledger.update(kept=0.50001)),
    "the right total on the wrong machines": (LEDGER, sold_elsewhere),
    "a fault that never bit": (VACUOUS, lambda c: c.evidence.planned.append(("kill", "nats"))),
    "no job in the pool": (VACUOUS, lambda c: c.jobs.pop("pool")),
    "no stop": (VACUOUS, lambda c: c.jobs.pop("stop")),
    "no request served": (VACUOUS, lambda c: c.change(answers=0)),
    "too little work for its faults": (
        VACUOUS,
        lambda c: c.change(planned=c.evidence.planned * 100, strikes=c.evidence.strikes * 100),
    ),
    "an error": (OTHER, lambda c: c.change(troubles=["a dead letter"])),
}


@pytest.mark.parametrize("change", SOUND.values(), ids=list(SOUND))
def test_a_sound_campaign_passes(change):
    change(case := Case())
    assert case.failed_checks() == set()


@pytest.mark.parametrize(("check", "spoil"), UNSOUND.values(), ids=list(UNSOUND))
def test_a_flaw_fails_its_check_and_no_other(check, spoil):
    spoil(case := Case())
    assert case.failed_checks() == {check}


def test_every_check_is_shown_to_fail():
    assert {check for check, _ in UNSOUND.values()} == set(CHECKS)
