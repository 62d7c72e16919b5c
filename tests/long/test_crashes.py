"""Any process can be killed at any moment: no job is lost or run twice."""

import signal
import threading

import pytest

from skybus import Task
from tests.system.deployment import SERVICES, wait_for_file
from tests.waiting import alive, until

COUNTER = """
num_nodes: 2
secrets: {PASSWORD: not-for-the-log}
run: |
  echo "$SKYPILOT_NODE_RANK" >> "$STARTS"
  line=0
  until [ -e "$FINISH" ]; do echo "line $((++line))"; sleep 0.02; done
  echo "$line" > "$FINISH.$SKYPILOT_NODE_RANK"
"""


def test_a_job_runs_once_with_every_line_though_each_process_is_killed(bus, tmp_path):
    starts, finish = tmp_path / "starts", tmp_path / "finish"
    job = bus.launch("sturdy", COUNTER, env={"STARTS": str(starts), "FINISH": str(finish)})
    followed = {0: bytearray(), 1: bytearray()}

    def follow():
        for chunk in bus.client.logs("sturdy", job.id).chunks():
            followed[chunk.rank] += chunk.data

    def wait_until_output_flows():
        """Lines that were written after this moment have reached the follower."""
        sizes = {
            rank: len(b"".join(bus.client.logs("sturdy", rank=rank, follow=False)))
            for rank in followed
        }
        until(lambda: all(len(followed[rank]) > sizes[rank] + 100 for rank in followed))

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    wait_until_output_flows()
    for name in SERVICES:
        bus.kill(name)
        bus.start(name)
        wait_until_output_flows()
    for backend in bus.backends.nats, bus.backends.postgres:
        backend.kill()
        backend.start()
        wait_until_output_flows()
    for index in followed:
        agent = bus.agent("sturdy", index)
        agent.kill()
        until(lambda index=index, old=agent.pid: _agent_pid(bus, index) not in (None, old))
        wait_until_output_flows()
    finish.touch()
    follower.join(90)

    ended = bus.client.job("sturdy", job.id)
    assert (ended.status, ended.attempt, follower.is_alive()) == ("SUCCEEDED", 1, False)
    assert sorted(starts.read_text().split()) == ["0", "1"]
    for rank in followed:
        count = int((tmp_path / f"finish.{rank}").read_text())
        lines = "".join(f"line {number}\n" for number in range(1, count + 1)).encode()
        assert followed[rank] == lines
        assert bus.finish(job, rank=rank)[1] == lines


def _agent_pid(bus, index):
    text = (bus.node_home("sturdy", index) / ".skybus-agent/agent.pid").read_text()
    return int(text) if text.strip() else None


def test_a_job_submitted_while_the_job_controller_is_down_runs_when_it_returns(bus, tmp_path):
    bus.launch("patient")
    bus.kill("job-controller")
    kept, withdrawn = (
        bus.http.post("/v1/clusters/patient/jobs?wait=0.2", json={"command": command})
        for command in (f"echo kept >> {tmp_path}/ran", "sleep 1000")
    )
    assert kept.status_code == 202
    assert (kept.json()["status"], kept.json()["reason"]) == (
        "PENDING",
        "waiting for the job-controller",
    )
    assert bus.client.cancel_request(withdrawn.json()["id"]).status == "CANCELLED"

    bus.start("job-controller")
    job = bus.client.wait(kept.json()["id"]).jobs[0]
    assert bus.finish(job)[0].status == "SUCCEEDED"
    assert (tmp_path / "ran").read_text() == "kept\n"
    assert bus.submit("patient", "true").id == 2  # The one that was taken back never came.


def test_a_job_that_is_taken_back_once_it_was_sent_does_not_go_on(bus):
    bus.launch("undone")
    bus.kill("job-controller")
    request = bus.client.exec(Task.from_command("sleep 1000"), "undone", wait=False)
    assert bus.client.cancel_request(request.id).status == "CANCELLED"
    bus.start("job-controller")
    bus.finish(bus.submit("undone", "true"))
    until(lambda: not bus.consumer("job-controller").num_ack_pending)
    until(lambda: not bus.client.queue("undone", skip_finished=True))


def test_the_surviving_provisioner_takes_over_the_links(bus, tmp_path):
    def holders():
        rows = bus.sql("SELECT holder FROM provisioner.leases WHERE kind = 'link'")
        return [row["holder"] for row in rows]

    job = bus.launch(
        "shared", f"run: echo before; {wait_for_file(tmp_path / 'go')}; echo after", num_nodes=2
    )
    until(lambda: bus.output(job).count(b"before") == 2)
    agents = [bus.agent("shared", index).pid for index in (0, 1)]
    bus.spawn("second", ["provisioner"])
    bus.start("second")
    # Either replica may take a command, and the one that holds the link must hear of it.
    for number in range(4):
        assert bus.finish(bus.submit("shared", f"echo {number}"))[1] == b"%d\n" % number
    assert holders() == ["provisioner"] * 2

    bus.kill("provisioner")
    (tmp_path / "go").touch()
    ended, output = bus.finish(job, rank=1)
    assert (ended.status, output) == ("SUCCEEDED", b"before\nafter\n")
    assert holders() == ["second"] * 2
    assert [bus.agent("shared", index).pid for index in (0, 1)] == agents
    with bus.client.tunnel("shared", command="echo through the survivor", node=1) as tunnel:
        assert b"".join(tunnel) == b"through the survivor\n"


def test_a_launch_outlives_its_services_being_killed_one_after_another(bus, tmp_path):
    """Each service takes its step only after those before it have been killed."""
    for name in "optimizer", "job-controller":
        bus.kill(name)
    task = Task.from_command(f"echo $KEY >> {tmp_path}/ran", secrets={"KEY": "kept-safe"})
    request = bus.client.launch(task, "relay", wait=False)
    until(lambda: bus.client.request(request.id).reason == "waiting for the optimizer's plan")
    bus.kill("provisioner")
    bus.start("optimizer", "provisioner")
    until(lambda: bus.client.request(request.id).reason == "waiting for the job-controller")
    bus.kill("gateway")
    bus.start("job-controller")
    until(lambda: bus.sql("SELECT 1 FROM provisioner.assignments WHERE NOT done"))
    bus.start("gateway")  # Only now can the node be given its secret.

    assert bus.finish(bus.client.wait(request).jobs[0])[0].status == "SUCCEEDED"
    assert (tmp_path / "ran").read_text() == "kept-safe\n"
    assert len(list(bus.home.providers.glob("local/*"))) == 1


def test_a_cancelled_launch_leaves_no_cluster(bus):
    optimizer = bus.processes["optimizer"]
    optimizer.send_signal(signal.SIGSTOP)
    try:
        request = bus.client.launch(Task.from_command("echo never"), "unwanted", wait=False)
        until(lambda: bus.client.request(request.id).status == "RUNNING")
        bus.client.cancel_request(request.id)
        until(lambda: not bus.client.status())
    finally:
        optimizer.send_signal(signal.SIGCONT)
    assert bus.client.request(request.id).status == "CANCELLED"
    assert bus.finish(bus.launch("unwanted", "run: echo again"))[1] == b"again\n"


@pytest.mark.parametrize("down", [False, True])
def test_a_node_stops_itself_while_the_server_is_away_and_keeps_the_outcome(bus, tmp_path, down):
    task = Task.from_command(f"echo started; {wait_for_file(tmp_path / 'go')}; echo finished")
    job = bus.client.launch(task, "laptop", idle_minutes=0, down=down).jobs[0]
    until(lambda: bus.output(job))
    folder, agent = bus.node_home("laptop").parent, bus.agent("laptop")
    bus.kill("provisioner")
    (tmp_path / "go").touch()
    until(lambda: (folder / "stopped").exists() and not alive(agent.pid))

    bus.start("provisioner")
    ended, output = bus.finish(job)
    assert (ended.status, output) == ("SUCCEEDED", b"started\nfinished\n")
    until(lambda: [c.status for c in bus.client.status()] == ([] if down else ["STOPPED"]))
