"""The provisioner's part in managed tasks, with this test in the job-controller's place."""

import asyncio
import hashlib
import json
from contextlib import chdir
from datetime import timedelta

import pytest

from skybus import Task
from skybus_agent import blobs
from skybus_provisioner.links.translation import autostop_of
from skybus_shared import manifest
from skybus_shared.contracts.attempts import AssignAttempt, Input, Keeping, Notice, Program, Share
from skybus_shared.contracts.base import new_id, now
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.saves import DropCheckpoints, ListSaves
from skybus_shared.manifest import Entry
from skybus_shared.runtime import wire
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.nats_access import NatsAccess
from tests.system.deployment import wait_for_file
from tests.waiting import until

OURS = {"owner": "tester", "workspace": "default"}
IN = 'cd "$SKYBUS_CHECKPOINT_DIR"; '


class Controller:
    def __init__(self, bus, holder):
        self.bus, self.cluster = bus, bus.client.cluster("kept")
        self.holder = holder  # A job whose secrets the gateway has.

    def _on_the_bus(self, use):
        async def connected():
            bus = Bus(NatsAccess("a test", "admin", [self.bus.backends.nats_url]), "admin")
            await bus.connect()
            try:
                return await use(bus)
            finally:
                await bus.close()

        return asyncio.run(connected())

    def send(self, command):
        body = wire.encode(command)
        self._on_the_bus(
            lambda bus: bus.publish(command.route, body, message_id=new_id(), traceparent=None)
        )

    def saves(self, task, **asker):
        page = self._on_the_bus(lambda bus: bus.ask(ListSaves(**OURS | asker, job_uid=task)))
        return [(save.kind, save.rank, save.attempt, save.files, save.size) for save in page.items]

    def assign(self, task, epoch, run, ranks=1, program=None, **keeping):
        kept = Keeping(checkpoint_seconds=3600, **keeping)
        fields = {"files": [], "setup": None, "envs": {}, "secrets_id": None, **(program or {})}
        attempt = AssignAttempt(
            **OURS,
            id=new_id(),
            version=1,
            job_uid=task,
            job_id=1,
            epoch=epoch,
            cluster_id=self.cluster.id,
            program=Program(run=run, keeping=kept, **fields),
            setup_env={},
            run_env={},
            shares=[
                Share(node_id=node.id, rank=rank, setup_env={}, run_env={"RANK": str(rank)})
                for rank, node in enumerate(self.cluster.nodes[:ranks])
            ],
            run_allowed=True,
            cancel=False,
        )
        self.send(attempt)
        return attempt

    def progress(self, attempt):
        listing = "SELECT progress FROM provisioner.assignments WHERE attempt_id = $1 ORDER BY rank"
        return [json.loads(row["progress"]) for row in self.bus.sql(listing, attempt.id)]

    def succeed(self, *arguments, **options):
        attempt = self.assign(*arguments, **options)
        count = len(attempt.shares)
        until(lambda: sum(bool(each["outcome"]) for each in self.progress(attempt)) == count)
        assert [each["reason"] for each in self.progress(attempt)] == [None] * count
        return self.progress(attempt)

    def blobs(self, task, folder):
        found = (self.bus.home.root / "objects/saves/default" / task / folder).glob("*")
        return sorted(data for path in found if not (data := path.read_bytes()).startswith(b"{"))


@pytest.fixture
def controller(bus):
    holder = bus.launch("kept", "{num_nodes: 2, run: sleep 999, secrets: {A: first, B: second}}")
    until(lambda: bus.status(holder) == "RUNNING")
    bus.kill("job-controller")
    yield Controller(bus, holder)
    until(lambda: not bus.sql("SELECT 1 FROM provisioner.assignments WHERE NOT done"))
    until(lambda: not bus.sql("SELECT 1 FROM provisioner.outbox"))
    bus.purge("SKYBUS_COMMANDS", "skybus.cmd.job-controller.record_progress")
    until(lambda: not bus.client.status())


def test_what_the_provisioner_does_for_a_managed_task(bus, controller, tmp_path):
    """The checks share a cluster, since each new one costs over a second."""
    check_saves_are_restored_replaced_handed_on_and_dropped(controller)
    check_only_the_named_secrets_reach_the_node(controller)
    with chdir(bus.node_home("kept") / ".skybus-agent"):
        check_nothing_of_a_save_is_believed(bus, controller)
    check_a_hook_gets_no_notice_and_outlasts_a_shutdown(bus, controller, tmp_path / "go")


def check_only_the_named_secrets_reach_the_node(controller):
    secrets = {"secrets_id": controller.holder.uid, "secret_names": ["A"]}
    controller.succeed(new_id(), 1, '[ "$A/$B" = first/ ]', program=secrets)


def check_saves_are_restored_replaced_handed_on_and_dropped(controller):
    task, large = new_id(), b"\0" * 3_000_000
    first = f"{IN}echo 1 >step; head -c {len(large)} /dev/zero >model"
    [progress] = controller.succeed(task, 1, first)
    assert progress["saves"] == 1
    assert progress["started_at"] <= progress["ran_at"] <= progress["ended_at"]

    second = f"echo $RANK | tee rank >only$RANK; {IN}grep 1 step && echo 2$RANK >step"
    controller.succeed(task, 2, second, ranks=2, artifacts=["rank", "only*"])
    assert controller.saves(task) == [
        *(("artifacts", rank, 2, 2, 4) for rank in (0, 1)),
        *(("checkpoint", rank, 2, 2, len(large) + 3) for rank in (0, 1)),
    ]
    assert controller.saves(task, workspace="other") == []
    controller.succeed(task, 3, f"{IN}grep 2$RANK step && rm model", ranks=2)
    assert controller.blobs(task, "checkpoint-1") == [b"21\n"]

    for last, kept in ((2, 4), (3, 2), (3, 2)):
        controller.send(DropCheckpoints(**OURS, attempts={task: last, new_id(): 1}))
        use = 'cd "$SKYBUS_INPUTS_DIR/a"; [ "$(cat rank only0 only1 | xargs)" = "0 0 1" ]'
        controller.succeed(new_id(), 1, use, inputs=[Input(job_uid=task, folder="a")])
        assert len(controller.saves(task)) == kept
    folder = controller.bus.home.root / "objects/saves/default" / task
    until(lambda: sorted(path.name for path in folder.iterdir()) == ["artifacts-0", "artifacts-1"])


def file(path, data, size=None):
    return Entry(path, "file", hashlib.sha256(data).hexdigest(), size or len(data))


def check_nothing_of_a_save_is_believed(bus, controller):
    task = new_id()
    bus.configure(jobs={"max_save_gb": 1e-6})
    attempt = controller.assign(task, 1, "sleep 999")
    until(lambda: any(each["ran_at"] for each in controller.progress(attempt)))

    def offer(*entries, sent=b"good"):
        listing = manifest.encode(entries)
        header = {"attempt": attempt.id, "save": "checkpoint", "manifest_bytes": len(listing)}
        blobs.upload(header, listing, lambda _: [sent])

    offer(file("a", b"good"))
    for cause, entries in {
        "not inside a listed folder": [file("../a", b"good")],
        "'l/a' is not inside": [Entry("l", "link", target="/"), file("l/a", b"good")],
        "over the limit of 1e-06 GB": [file(str(n), b"good") for n in range(251)],
        "cannot be part of a save": [file("a", b"new", size=-1)],
        "two sizes": [file("a", b"good", size=1)],
        "does not match its hash": [file("a", b"else")],
    }.items():
        with pytest.raises(blobs.Refused, match=cause):
            offer(*entries)
    another = {"attempt": attempt.id, "kind": "checkpoint", "blobs": [[new_id(), 0, "0" * 64]]}
    download = blobs.Download("restore", another)
    with pytest.raises(blobs.Refused, match="another task's"):
        download.read(1)
    download.close()

    # The link's own copy of the assignment is still open: only the commit can refuse this.
    ending = (
        """UPDATE provisioner.assignments SET progress = progress || $2 WHERE attempt_id = $1"""
    )
    bus.sql(ending, attempt.id, '{"outcome": "lost"}')
    with pytest.raises(blobs.Refused, match="its attempt has ended"):
        offer(file("a", b"late"), sent=b"late")
    assert controller.saves(task) == [("checkpoint", 0, 1, 1, 4)]
    assert b"good" in controller.blobs(task, "checkpoint-0")


def check_a_hook_gets_no_notice_and_outlasts_a_shutdown(bus, controller, gate):
    hook = controller.assign(new_id(), 1, wait_for_file(gate))
    until(lambda: controller.progress(hook))
    bus.sql("UPDATE provisioner.assignments SET is_hook = true WHERE attempt_id = $1", hook.id)
    job = controller.assign(new_id(), 1, f"{IN}echo 1 >step; sleep 999")
    notice = Notice(why="its worker is needed", at=now() + timedelta(seconds=0.2))
    for each in (hook, job):
        controller.send(each.model_copy(update={"version": 2, "notice": notice}))
    [warned] = until(lambda: [each for each in controller.progress(job) if each["saves"]])
    assert (warned["warned"], warned["outcome"]) == (True, None)
    bus.client.down("kept", wait=False)
    assert until(lambda: controller.progress(job)[0]["outcome"]) == "cancelled"
    gate.touch()
    assert until(lambda: controller.progress(hook)[0]["outcome"]) == "succeeded"
    assert not controller.progress(hook)[0]["warned"]


def test_a_clouds_notice_reaches_any_job(bus):
    bus.configure(sim={"enabled": True})
    script = "trap 'echo saved; exit' USR1; echo on; while :; do sleep 0.02; done"
    job = bus.client.launch(Task.from_command(script, infra="sim", use_spot=True), "spot").job
    until(lambda: bus.output(job))
    bus.client.sim.preempt(notice_seconds=3600)
    output = bus.finish(job)[1]
    assert b"skybus: the node will be preempted in 3" in output
    assert output.endswith(b"saved\n")


@pytest.mark.parametrize(
    ("managed_by", "rented", "minutes"),
    [("job 1", True, 10), ("job 1", False, None), (None, True, None)],
)
def test_a_managed_cluster_that_costs_money_has_an_idle_rule(managed_by, rented, minutes):
    rule = autostop_of(None, managed_by, Machine.model_construct(rented=rented), Config())
    assert (rule and rule.idle_minutes) == minutes
