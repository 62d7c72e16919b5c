"""What becomes of the calls that a gateway holds when it is told to stop."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.system.deployment import TOKEN, Deployment
from tests.system.forks import run_forked
from tests.waiting import LIMIT_SECONDS

BODY = b'{"value": "kept"}'


@pytest.fixture(scope="module")
def bus(server_folder):
    with Deployment(server_folder("stopping")) as bus:
        yield bus


def half_a_call(bus):
    connection = HTTPConnection(bus.url("gateway").removeprefix("http://"), timeout=LIMIT_SECONDS)
    headers = {
        "Authorization": f"Bearer {TOKEN}",
        "Content-Type": "application/json",
        "Content-Length": len(BODY),
    }
    connection.request("PUT", "/v1/secrets/personal/name", BODY[:5], headers)
    # Calls are taken in order, so the gateway has the first once it has answered this one.
    bus.http.get("/v1/secrets", headers={"Connection": "close"}).raise_for_status()
    return closing(connection)


def test_a_call_that_is_cut_short_is_told_to_try_again(bus):
    bus.start("gateway")
    with half_a_call(bus) as connection:
        bus.processes["gateway"].terminate()
        answer = connection.getresponse()
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        assert json.load(answer)["detail"] == "The gateway is stopping."
    assert bus.processes.pop("gateway").wait(LIMIT_SECONDS) == 0
    assert "Traceback" not in (bus.folder / "gateway.log").read_text()


def test_a_gateway_with_time_to_stop_finishes_its_calls_and_no_more(bus):
    bus.spawn("gateway", SKYBUS_STOP_SECONDS="3600")
    bus.start("gateway")
    with half_a_call(bus) as connection:
        bus.processes["gateway"].terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            bus.processes["gateway"].wait(2)  # Twice the usual time.
        connection.send(BODY[5:])
        assert connection.getresponse().status == 200
    assert bus.processes.pop("gateway").wait(LIMIT_SECONDS) == 0


def test_a_time_that_is_no_number_is_refused_by_name(bus):
    environ = bus.environment("gateway") | {"SKYBUS_STOP_SECONDS": "15s"}
    code, _, said = run_forked(["run", "gateway"], environ)
    assert code == 1
    assert "SKYBUS_STOP_SECONDS is 15s, and must be from 0 to 9999." in said
