"""A policy class in real processes, and a policy URL on a real server."""

import asyncio
import json
import os
import runpy
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from skybus.policy import Request
from skybus_gateway.policy.errors import MAX_REPLY_BYTES, PolicyFailed
from skybus_gateway.policy.reviewer import Reviewer
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.policy_config import AdminPolicy
from skybus_shared.spec import load
from skybus_shared.spec.revising import editable_task
from tests.threads import served
from tests.waiting import alive, eventually

PATIENT = {"timeout_seconds": 25}
MOODY = """
import os, re, sys
from skybus.policy import Policy, Refuse

class Moody(Policy):
    def review(self, request):
        print("this is not the answer")
        exec(request.target or "")
        request.notes.append(f"first {os.getpid()}")
        return None if request.name == "forget" else request

class Stranger: ...
"""
CLASS = AdminPolicy.model_validate({"class": "moody.Moody"} | PATIENT)


@pytest.fixture
async def reviewer(tmp_path):
    (tmp_path / "moody.py").write_text(MOODY)
    reviewer = Reviewer(tmp_path)
    yield reviewer
    await reviewer.workers.end_idle(0)


def doing(code=None, name="stop"):
    return Request(name=name, target=code, options={"purge": False})


async def test_a_class_changes_refuses_or_fails(reviewer):
    changed = await reviewer.review(CLASS, doing("request.options['purge'] = True"))
    assert changed.options == {"purge": True}
    with pytest.raises(Refusal, match=r"refuses this: Not \?\[2J today\.$"):
        await reviewer.review(CLASS, doing(r"raise Refuse('Not \x1b[2J\ntoday.')"))
    for request, cause in (
        (doing("1 / 0"), "it raised ZeroDivisionError"),
        (doing(name="forget"), "did not return the request"),
        (doing("request.role = 'admin'"), "it changed role, which it may not"),
        (doing("request.task = []"), "it raised AttributeError"),
        (doing("request.tasks = None"), "its answer is not a request"),
    ):
        with pytest.raises(PolicyFailed, match=cause):
            await reviewer.review(CLASS, request)
    assert (await reviewer.review(CLASS, doing())).notes == changed.notes  # One process did it all.
    with pytest.raises(PolicyFailed, match="ended without an answer"):
        await reviewer.review(CLASS, doing("sys.exit(0)"))


async def test_a_class_that_never_lets_go_holds_up_nobody_and_is_ended(reviewer, tmp_path):
    mark = tmp_path / "pid"
    spin = f"open('{mark}', 'w').write(str(os.getpid())); re.match('(a+)+$', 'a' * 99 + 'b')"
    hanging = asyncio.create_task(reviewer.review(CLASS, doing(spin)))
    pid = await eventually(lambda: mark.exists() and mark.read_text())
    assert (await reviewer.review(CLASS, doing())).notes
    assert not hanging.done()
    hanging.cancel()
    await eventually(lambda: not alive(pid))
    with pytest.raises(PolicyFailed, match=r"no answer in 0\.1 s"):
        await reviewer.review(CLASS.model_copy(update={"timeout_seconds": 0.1}), doing(spin))


async def test_a_class_that_cannot_be_loaded_fails_until_its_file_is_mended(reviewer, tmp_path):
    for name, details in ("absent.Moody", "No module named"), ("moody:Stranger", "not a subclass"):
        with pytest.raises(PolicyFailed, match="cannot be loaded") as caught:
            await reviewer.review(CLASS.model_copy(update={"class_path": name}), doing())
        assert details in caught.value.details
    [first] = (await reviewer.review(CLASS, doing())).notes
    (tmp_path / "moody.py").write_text(MOODY.replace("first", "second"))
    assert (await reviewer.review(CLASS, doing())).notes[0].startswith("second")
    await eventually(lambda: not alive(first.split()[1]))


@contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.paths, server.is_over = [], threading.Event()
        with served(server):
            try:
                yield server
            finally:
                server.is_over.set()


class Scripted(BaseHTTPRequestHandler):
    ANSWERS = {
        "/crash": (500, b"{}", "status 500"),
        "/redirect": (307, b"", "status 307"),
        "/proxy": (403, b"<html>", "status 403 and no reason"),
        "/page": (200, b"<html>", "not a request"),
        "/health": (200, b"{}", "not a request"),
        "/deep": (200, b"[" * 100_000, "not a request"),
        "/huge": (200, b" " * (MAX_REPLY_BYTES + 1), "over 16 MiB"),
    }

    def do_POST(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.path not in self.ANSWERS:
            self.server.is_over.wait()
            return
        status, body, _ = self.ANSWERS[self.path]
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)


async def test_any_other_answer_from_a_url_is_a_failure(reviewer):
    async def failure(path, **more):
        url = f"http://127.0.0.1:{server.server_port}{path}"
        with pytest.raises(PolicyFailed) as caught:
            await reviewer.review(AdminPolicy(url=url, **PATIENT | more), doing())
        return str(caught.value)

    with serving(Scripted) as server:
        for path, (_, _, cause) in Scripted.ANSWERS.items():
            assert cause in await failure(path)
        assert server.paths == list(Scripted.ANSWERS)
        assert "no answer in 0.1 s" in await failure("/silent", timeout_seconds=0.1)
        assert "cannot be used" in await failure("/page", token="file:/no/such/file")


async def test_the_example_server_over_tls_with_a_token(reviewer, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "POLICY_TOKEN", "hunter2")
    (tmp_path / "token").write_text("hunter2\n")
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "another.pem")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/policy/projects.py"))

    async def review(text, **changes):
        settings = {"token": f"file:{tmp_path}/token", "ca_file": "ca.pem"} | PATIENT | changes
        policy = AdminPolicy(url=f"https://127.0.0.1:{server.server_port}", **settings)
        tasks = [editable_task(load(text).workload.tasks[0])]
        return await reviewer.review(policy, Request(name="launch", user="ann", tasks=tasks))

    with serving(example["Handler"], tls) as server:
        [task] = (await review(json.dumps({"envs": {"PROJECT": "llm"}}))).tasks
        assert task["resources"][0]["labels"] == {"project": "llm", "user": "ann"}
        with pytest.raises(Refusal, match="Say which project pays"):
            await review("run: x")
        with pytest.raises(PolicyFailed, match="status 401"):
            await review("run: x", token="wrong")
        with pytest.raises(PolicyFailed, match="cannot be reached") as caught:
            await review("run: x", ca_file="another.pem")
        assert "CERTIFICATE_VERIFY_FAILED" in caught.value.details
