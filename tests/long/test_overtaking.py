"""Messages are late, or lost: what users asked for still happens, in the order they asked."""

import signal
from datetime import UTC, datetime

import pytest

from skybus import Autostop, ConflictError, Task
from skybus_shared.runtime.inbox import LATE
from tests.system.deployment import CONFIG, wait_for_file
from tests.waiting import until


def kill_holding(bus, service, write):
    """The service dies with the write's command in hand, so NATS gives it out again later."""
    bus.processes[service].send_signal(signal.SIGSTOP)
    request = write()
    until(lambda: bus.consumer(service).num_ack_pending)
    bus.kill(service)
    return request


def test_a_late_down_does_not_end_the_next_launch(bus):
    bus.launch("renewed", "run: touch ~/old")
    down = kill_holding(bus, "provisioner", lambda: bus.client.down("renewed", wait=False))
    launch = bus.client.launch(Task.from_command("ls ~/old || echo fresh"), "renewed", wait=False)
    bus.start("provisioner")

    job = bus.client.wait(launch).job
    assert bus.client.wait(down).cluster.id != job.cluster_id
    assert bus.finish(job)[1].endswith(b"fresh\n")
    assert [cluster.status for cluster in bus.client.status()] == ["UP"]


def test_a_late_job_does_not_escape_a_cancel(bus):
    bus.launch("swept")
    task = Task.from_command("sleep 1000")
    submit = kill_holding(bus, "job-controller", lambda: bus.client.exec(task, "swept", wait=False))
    cancel = bus.client.cancel("swept", all_jobs=True, wait=False)
    bus.start("job-controller")

    [cancelled] = bus.client.wait(cancel).jobs
    assert (cancelled.uid, cancelled.status) == (bus.client.wait(submit).job.uid, "CANCELLED")


def test_a_late_job_does_not_start_ahead_of_its_withdrawal(bus, tmp_path):
    bus.launch("recalled")
    until(lambda: not bus.stream("SKYBUS_COMMANDS"))
    bus.kill("job-controller")
    request = bus.client.exec(Task.from_command(f"touch {tmp_path}/ran"), "recalled", wait=False)
    warnings = bus.client.cancel_request(request.id).warnings
    until(lambda: bus.consumer("job-controller").num_pending == 2)
    until(lambda: datetime.now(UTC) > request.created_at + LATE)
    bus.hold_back("job-controller", "withdraw_job", count=2)
    bus.start("job-controller")

    until(lambda: not bus.consumer("job-controller").num_ack_pending)
    until(lambda: not bus.client.queue("recalled", skip_finished=True))
    assert not (tmp_path / "ran").exists()
    assert "may start" in warnings[0]


def test_a_job_is_timed_by_its_node_while_the_job_controller_is_away(bus, tmp_path):
    bus.launch("timed")
    bus.kill("provisioner")
    job = bus.submit("timed", f"touch {tmp_path}/began; {wait_for_file(tmp_path / 'go')}")
    until(lambda: bus.consumer("provisioner").num_pending and bus.client.job("timed").attempt)
    until(lambda: not bus.sql("SELECT 1 FROM jobs.outbox"))
    bus.kill("job-controller")
    bus.start("provisioner")
    until((tmp_path / "began").exists)
    running_at = datetime.now(UTC)
    (tmp_path / "go").touch()
    bus.start("job-controller")

    ended, _ = bus.finish(job)
    assert job.submitted_at < ended.started_at < running_at < ended.ended_at


def test_a_down_does_not_wait_behind_a_job_for_an_absent_job_controller(bus):
    bus.launch("costly")
    bus.kill("job-controller")
    bus.client.exec(Task.from_command("true"), "costly", wait=False)
    assert bus.client.down("costly").cluster.status == "TERMINATED"


def test_a_command_that_nats_has_lost_is_sent_again(bus):
    bus.launch("forgotten")
    bus.kill("provisioner")
    stop = bus.client.stop("forgotten", wait=False)
    down = bus.client.down("forgotten", wait=False)
    until(lambda: bus.consumer("provisioner").num_pending)
    bus.purge("SKYBUS_COMMANDS", "skybus.cmd.provisioner.*")
    bus.start("provisioner")

    assert bus.client.wait(down).cluster.status == "TERMINATED"
    until(lambda: bus.client.request(stop.id).finished)


def test_output_after_chunks_that_nats_has_lost_is_read_with_a_mark(bus, tmp_path):
    script = f"echo first; {wait_for_file(tmp_path / '1')}; echo lost; "
    job = bus.launch("holed", f"run: {script}{wait_for_file(tmp_path / '2')}; echo last")
    until(lambda: bus.output(job))
    bus.kill("log-aggregator")
    (tmp_path / "1").touch()
    until(lambda: any(b"\nlost\n" in message.data for message in bus.stream("SKYBUS_LOGS")))
    bus.purge("SKYBUS_LOGS", "skybus.log.chunk")
    (tmp_path / "2").touch()
    bus.start("log-aggregator")

    mark = "[skybus: 5 bytes of rank 0's output were lost here]\n"
    assert bus.finish(job)[1].decode() == f"first\n{mark}last\n"
    assert bus.http.get("/v1/clusters/holed/jobs/1/logs").text == f"first\n{mark}last\n"
    assert bus.http.get("/v1/clusters/holed/jobs/1/logs?tail=5").text == f"{mark}last\n"


@pytest.mark.parametrize("absent", ["job-controller", "provisioner"])
def test_autostop_waits_for_a_job_that_was_accepted_while_a_service_is_away(bus, absent):
    bus.home.config_file.write_text(CONFIG.replace("away_seconds: 1", "away_seconds: 600"))
    bus.launch("kept")
    bus.kill(absent)
    submit = bus.client.exec(Task.from_command("echo ran"), "kept", wait=False)
    rule = bus.client.autostop("kept", Autostop(idle_minutes=0, down=True), wait=False)
    bus.start("provisioner")
    bus.client.wait(rule)
    if absent == "job-controller":  # Otherwise the job, and with it this wait, may be over already.
        until(lambda: bus.sql("SELECT 1 FROM provisioner.leases WHERE due_at > now() + '30 s'"))
        bus.start("job-controller")

    ended, output = bus.finish(bus.client.wait(submit).job)
    assert (ended.status, output) == ("SUCCEEDED", b"ran\n")
    until(lambda: not bus.client.status())


def test_a_refused_job_does_not_hold_off_autostop(bus):
    bus.launch("unused")
    with pytest.raises(ConflictError):
        bus.submit("unused", "true", num_nodes=2)
    bus.client.autostop("unused", Autostop(idle_minutes=0, down=True))
    until(lambda: not bus.client.status())


def test_a_cancel_reaches_the_job_of_a_launch_that_is_still_under_way(bus, tmp_path):
    bus.kill("optimizer")
    launch = bus.client.launch(Task.from_command(f"touch {tmp_path}/ran"), "early", wait=False)
    until(lambda: bus.sql("SELECT 1 FROM jobs.queues WHERE name = 'early'"))
    assert launch.id in bus.client.cancel("early", all_jobs=True).warnings[0]
    bus.start("optimizer")

    assert bus.finish(bus.client.wait(launch).job)[0].status == "CANCELLED"
    assert not (tmp_path / "ran").exists()


def test_a_stop_ends_queued_jobs_though_the_job_controller_hears_of_the_start_too(bus, tmp_path):
    bus.home.config_file.write_text(CONFIG + "jobs_per_node: 1")
    running = bus.launch("blink", "run: echo up; sleep 1000")
    queued = bus.submit("blink", f"touch {tmp_path}/ran")
    until(lambda: bus.output(running))
    bus.kill("job-controller")
    bus.client.stop("blink")
    bus.client.start("blink")
    bus.start("job-controller")

    assert [bus.finish(job)[0].status for job in (running, queued)] == ["CANCELLED"] * 2
    assert not (tmp_path / "ran").exists()
    assert bus.finish(bus.submit("blink", "true"))[0].status == "SUCCEEDED"
