"""What the gateway makes of a task file for a service, and what a probe asks."""

import pytest

from benchmarks.replicas import revision_of
from skybus_gateway.translation import revisions
from skybus_serve.probing import request_of
from skybus_serve.routes import Place
from skybus_shared import spec

PORTS = {
    "its only port": ("resources: {ports: 8080}", 8080, []),
    "one of several": ("resources: {ports: [80, 90]}\nservice: {ports: 90}", 90, ["80"]),
    "within a range": ("resources: {ports: 80-84}\nservice: {ports: 81}", 81, ["80", "82-84"]),
    "any": ("setup: echo $SKYBUS_SERVE_PORT >port", 0, []),
}


@pytest.mark.parametrize(("text", "port", "opened"), PORTS.values(), ids=list(PORTS))
def test_the_port_that_gets_the_traffic_is_not_opened_to_all(text, port, opened):
    revision = revision_of(f"{text}\nrun: serve")
    assert (revision.port, revision.mould.demand.resources[0].ports) == (port, opened)


@pytest.mark.parametrize(
    ("section", "warning"),
    [
        ("replicas: 2", "cannot all listen on port 80"),
        ("replica_policy: {min_replicas: 1, spot_placer: dynamic_fallback}", "without use_spot"),
    ],
)
def test_warnings(section, warning):
    [task] = spec.load(f"service: {{ports: 80, {section}}}\nrun: serve 80").workload.tasks
    [said] = revisions.check(task, "default")
    assert warning in said


def test_a_token_written_in_the_file_is_not_shown():
    loaded = spec.load("service: {bearer_token: sesame}")
    assert "sesame" not in str(spec.describe(loaded.workload))


def test_text_stays_text_in_a_probe():
    probe = "{path: '/is it/é?k=${K}', headers: {X-Key: '${K}'}, post_data: {k: ['${K}']}}"
    revision = revision_of(f"service: {{ports: 80, readiness_probe: {probe}}}\nrun: serve")
    place = Place(node_id="n", address=None, port=80, proof_port=1, proof="p")
    head, _, body = request_of(revision.probe, place, {"K": 'a"\r\nb: c'}).partition(b"\r\n\r\n")
    assert head.startswith(b"POST /is%20it/%C3%A9?k=a%22%0D%0Ab:%20c HTTP/1.1\r\n")
    assert b'\r\nX-Key: a" b: c\r\n' in head
    assert body == rb'{"k": ["a\"\r\nb: c"]}'
