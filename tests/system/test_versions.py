"""The real SDK, stating other versions, against the real gateway."""

import pytest

from skybus import IncompatibleError, InvalidRequestError, NotFoundError
from skybus_shared import versions
from skybus_shared.versions import API_REVISION, OLDEST_API_REVISION, RELEASE, Version


@pytest.fixture
def become(monkeypatch):
    def become(*stated):
        monkeypatch.setattr(Version.__new__, "__defaults__", stated)
        monkeypatch.setattr(versions, "RELEASE", stated[0])

    return become


def test_a_real_mismatch_names_the_side_and_neighbours_work(bus, become, monkeypatch):
    job = bus.launch("dev", "run: echo hello")

    def tunnel():
        with bus.client.tunnel("dev", command="echo there") as opened:
            return b"".join(opened)

    calls = bus.client.status, lambda: bus.finish(job)[1], tunnel, lambda: bus.client.down("dev")
    too_far = {
        "Upgrade the client": ("0.0.1", OLDEST_API_REVISION - 1, 0),
        "Upgrade the server": ("99.0", API_REVISION + 2, API_REVISION + 1),
    }
    for advice, stated in too_far.items():
        become(*stated)
        for call in calls:
            with pytest.raises(IncompatibleError, match=f"(?s){stated[0]}.*{RELEASE}.*{advice}"):
                call()
    become("98.0", API_REVISION + 1, API_REVISION)
    (dev,), output, tunnelled = (call() for call in calls[:3])
    assert (dev.status, output, tunnelled) == ("UP", b"hello\n", b"there\n")
    health = bus.client.diagnostics.health()
    assert (health.versions["provisioner"], health.agents) == ([RELEASE], {RELEASE: 1})


def test_a_newer_client_is_stopped_only_by_what_it_really_uses(bus, become):
    call, task = bus.client._transport.call, {"task": "run: ''"}
    assert Version.parse(bus.http.get("/v1/nothing").headers["skybus-version"]) == Version()
    with pytest.raises(InvalidRequestError) as typo:
        call("GET", "/clusters", {"novel": False})
    assert "upgrade" not in str(typo.value)

    become("98.0", API_REVISION + 1, API_REVISION)
    assert call("GET", "/clusters", {"novel": False})["items"] == []
    assert call("POST", "/validate", body=task | {"novel": None, "more": []})["kind"] == "task"
    for used in (
        ("GET", "/novel"),
        ("GET", "/clusters", {"novel": 0}),
        ("POST", "/validate", None, task | {"novel": 0}),
        ("POST", "/validate", None, {"task": "novel: 1"}),
    ):
        with pytest.raises((InvalidRequestError, NotFoundError), match="upgrade the server"):
            call(*used)
    with pytest.raises(NotFoundError) as absent:
        bus.client.cluster("absent")
    assert "upgrade" not in str(absent.value)
