"""Switches on all that a team would, and proves that it was on.

| Feature | How |
|---|---|
| Users and tokens | The work is a member's, with the role `user` and a stored token |
| Policy | One at a URL is asked about each request, and changes each task |
| Secrets | Each task has a stored secret, which is masked in its output |
| Budgets | One binds the user and one the workspace, each by dollars and by GPUs |
| Billing, audit | They are always on |
| Alerts | Every condition goes to a signed webhook |
| Traces, logs | Every span and every line of output is sent by OTLP |
| Metrics | The gateway's process is scraped every 15 seconds |

The other end of all these is one process on the same machine, whose own use is in no figure.
Calls are counted against the limits on rates, which are set out of reach.
"""

import base64
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import httpx

from benchmarks.harness import receiver
from benchmarks.harness.figures import Failed, wait_for
from skybus import Client, Task

USER = "ann"
_RECEIVED = "policy", "alerts", "logs", "scrapes"


class Features:
    def __init__(self, port: int, to_scrape: IO[str]) -> None:
        self._url = url = f"http://127.0.0.1:{port}"
        self._to_scrape = to_scrape
        self.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
        webhook = {
            "webhook": f"{url}/alerts",
            "secret": f"whsec_{base64.b64encode(bytes(32)).decode()}",
        }
        self.settings: dict[str, Any] = {
            "admin_policy": f"{url}/policy",
            "alerts": {"destinations": {"pager": webhook}},
            "logs": {"store": "otlp"},
            "limits": {"calls_per_second": 10**6, "open_streams": 10**4},
        }

    def switch_on(self, admin: Client, metrics_url: str) -> str:
        """For a server that has the variables and the settings. Returns the user's token."""
        print(metrics_url, file=self._to_scrape, flush=True)
        admin.secrets.set(receiver.SECRET_NAME, receiver.SECRET, scope="global")
        admin.users.add(USER, role="user")
        admin.budgets.set("own", user=USER, dollars=10**6, gpus=10**5)
        admin.budgets.set("team", workspace="default", dollars=10**6, gpus=10**5)
        return admin.tokens.create("benchmarks", user=USER).token

    def prove(self, user: Client, admin: Client, *, has_spans: bool = True) -> None:
        """One job, which prints its secret and fails, sets all of them to work."""
        task = Task.from_command(f"echo key ${receiver.SECRET_NAME}.; exit 1", infra="local")
        user.launch(task, "proof")
        output = b"".join(user.logs("proof")).decode()
        user.down("proof")
        if not re.fullmatch(r"key .+\.\n", output) or receiver.SECRET in output:
            raise Failed(f"The secret was missing, or not masked: {output!r}")
        if not any(admin.audit.entries(user=USER, operation="launch")):
            raise Failed("The launch is not in the audit log.")
        wait_for("the launch to be billed", lambda: user.costs.report().rows)
        for kind in _RECEIVED + ("traces",) * has_spans:
            wait_for(f"the receiver to count {kind}", lambda kind=kind: self._counts()[kind])

    def refuse_leaks(self) -> None:
        if leaks := self._counts()["leaks"]:
            raise Failed(f"{leaks} calls to the receiver held the secret.")

    def _counts(self) -> Counter[str]:
        return Counter(httpx.get(self._url, trust_env=False).json())


@contextmanager
def every_feature() -> Iterator[Features]:
    command = sys.executable, "-P", receiver.__file__
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        features = Features(int(process.stdout.readline()), process.stdin)
        yield features
        features.refuse_leaks()
