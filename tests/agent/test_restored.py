"""A server that has gone back to a backup knows less than the node does."""

from tests.waiting import eventually

ONCE = "echo ran >> ~/runs; echo started; until [ -e ~/go ]; do sleep 0.02; done; exit 3"


async def restore(node):
    node.attempts, node.restored = {}, True
    await node.disconnect()
    await node.connect()


async def test_an_unknown_job_runs_on_and_is_known_again_under_a_new_id(node):
    await node.printed(await node.start(ONCE, job="j"), "started")
    await restore(node)
    await eventually(lambda: node.unknown_jobs == 1)
    again = await node.start(ONCE, job="j")
    await eventually(lambda: node.unknown_jobs == 0)
    await node.kill_agent()
    await node.connect()
    (node.home / "go").touch()
    assert (await node.reported(again, "outcome"))["exit_code"] == 3
    assert (node.home / "runs").read_text() == "ran\n"


async def test_a_job_that_has_ended_since_gets_its_outcome_and_does_not_run(node):
    (node.home / "go").touch()
    await node.run(ONCE, job="j", epoch=2)
    await restore(node)
    await eventually(lambda: not list(node.state.glob("attempts/*")))
    for epoch, log_size in (2, len("started\n")), (1, 0):
        report = await node.reported(await node.start(ONCE, job="j", epoch=epoch), "drained")
        assert (report["outcome"], report["exit_code"], report["log_size"]) == (
            "failed",
            3,
            log_size,
        )
        await restore(node)
    assert (node.home / "runs").read_text() == "ran\n"
    await node.run(ONCE, job="j", epoch=3)
    assert (node.home / "runs").read_text() == "ran\nran\n"
