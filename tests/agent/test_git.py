import base64
import os
import shutil
import ssl
import subprocess
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.threads import served

pytestmark = pytest.mark.git
TOKEN = "hunter2-xyzzy"


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "-b", "main")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True).strip()

    def commit(self, text):
        (self.folder / "file").write_text(text)
        self.git("add", "file")
        self.git("commit", "-m", text)
        self.git("update-server-info")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def origin(tmp_path):
    return Repository(tmp_path / "origin")


@pytest.fixture
def https_server(origin, node, tmp_path):
    """Serves the repository to those with the token, and notes the agent's command lines."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make a certificate")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request, *names], check=True, capture_output=True)
    node.environment["GIT_SSL_CAINFO"] = str(certificate)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            family = psutil.Process(node.hello["pid"]).children(recursive=True)
            server.commands += str([process.as_dict(["cmdline"]) for process in family])
            if TOKEN.encode() in base64.b64decode(self.headers.get("Authorization", "")[6:]):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.send_header("Content-Length", "0")
            return self.end_headers()

    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), lambda *request: Handler(*request, directory=origin.folder)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket, server.commands = context.wrap_socket(server.socket, server_side=True), ""
    with server, served(server):
        yield server


def git_step(url, ref=None, destination="~/sky_workdir"):
    return {"kind": "git", "url": str(url), "ref": ref, "destination": destination}


async def test_branches_tags_and_commits_over_an_existing_checkout(node, origin):
    first = origin.commit("first")
    origin.commit("tagged")
    origin.git("tag", "-a", "v1", "-m", "v1")
    origin.commit("tip")
    await node.output_of("echo stale >file; touch mine")
    for ref, text in [(first[:8], "first"), (None, "tip"), ("v1", "tagged"), (first, "first")]:
        assert await node.output_of(git_step(origin.folder, ref), "cat file; echo >file") == text
    for text in ("newer", "newest"):
        origin.commit(text)
        step = git_step(origin.folder, "${BRANCH}")
        printed = await node.output_of(step, "cat file mine", secrets={"BRANCH": "main"})
        assert printed == text
    assert await node.output_of("git branch --show-current") == "main\n"


async def test_bad_sources_are_named(node, origin):
    origin.commit("first")
    for cause, step in {
        "is not a git URL": git_step("--upload-pack=touch ran"),
        "is not the name of a branch": git_step(origin.folder, "--upload-pack=true"),
        "couldn't find remote ref nope": git_step(origin.folder, "nope"),
        "has no branch, tag or commit 0123abc": git_step(origin.folder, "0123abc"),
    }.items():
        assert cause in (await node.run(step)).reason


async def test_a_missing_git_is_named(node, origin):
    node.environment["PATH"] = str(node.home)
    assert "git is not installed" in (await node.run(git_step(origin.folder))).reason


async def test_tokens_work_and_are_kept_nowhere(node, origin, https_server):
    origin.commit("private")
    (node.home / ".gitconfig").write_text("[credential]\nhelper = store\n")
    place = f"127.0.0.1:{https_server.server_port}/.git"
    assert "prompts disabled" in (await node.run(git_step(f"https://{place}"))).reason
    for url, name in [(f"https://{place}", "GIT_TOKEN"), (f"https://me:${{KEY}}@{place}", "KEY")]:
        step = git_step(url, destination=name)
        assert await node.output_of(step, f"cat {name}/file", secrets={name: TOKEN}) == "private"
    stored = b"".join(path.read_bytes() for path in node.home.rglob("*") if path.is_file())
    assert place in https_server.commands
    assert TOKEN.encode() not in stored + https_server.commands.encode()
