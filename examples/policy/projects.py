"""A policy at a URL: each task names its project, and its machines are labelled with its user.

Run `POLICY_TOKEN=... python projects.py 8800`, and write in the server's config.yaml:

    admin_policy: {url: 'http://127.0.0.1:8800', token: ...}
"""

import hmac
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

LAUNCHES = "launch", "jobs_launch", "pool_apply", "serve_up", "serve_update"


def review(request: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    for task in request["tasks"] if request["name"] in LAUNCHES else ():
        if not (project := task["envs"].get("PROJECT")):
            return 403, {"refused": "Say which project pays, with --env PROJECT=NAME."}
        for resources in task["resources"]:
            resources["labels"] |= {"project": project, "user": request["user"]}
    return 200, request


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        expected = f"Bearer {os.environ['POLICY_TOKEN']}".encode()
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected):
            self.send_error(401)
            return
        status, answer = review(json.loads(body))
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
