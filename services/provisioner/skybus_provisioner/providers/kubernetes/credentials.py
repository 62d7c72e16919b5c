"""Turns a context into the client's configuration, running its sign-in plugin if it has one."""

import asyncio
import base64
import ipaddress
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config.kube_config import KubeConfigLoader

from skybus_provisioner.providers.kubernetes.kubeconfig import Context
from skybus_provisioner.providers.kubernetes.merging import Json
from skybus_provisioner.providers.remote.shell import Unreachable, last_words

PLUGIN_SECONDS = 20
_REREAD_SECONDS = 60  # A token file is rotated by whoever wrote it.
_UNDATED_SECONDS = 600


async def configure(
    context: Context, environ: Mapping[str, str], folder: Path
) -> tuple[Configuration, float]:
    """Also says at what Unix time to do this again."""
    hint = f"`kubectl --context {context.name} get pods` must work for the server's user."
    if not context.server:
        raise Unreachable("the kubeconfig gives it no server", hint)
    user, good_until = context.user, time.time() + _REREAD_SECONDS
    if plugin := user.get("exec"):
        user, good_until = await _sign_in(plugin, context, environ, hint)
    file = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": context.cluster}],
        "users": [{"name": "it", "user": user}],
    }
    configuration = Configuration()
    try:
        await asyncio.to_thread(folder.mkdir, mode=0o700, parents=True, exist_ok=True)
        loader: Any = KubeConfigLoader  # The library has no annotations here.
        await loader(file, "it", temp_file_path=str(folder)).load_and_set(configuration)
    except Exception as error:
        raise Unreachable(
            f"its credentials cannot be read: {last_words(str(error))}", hint
        ) from None
    configuration.proxy = context.cluster.get("proxy-url") or _proxy(context.server, environ)
    return configuration, good_until


async def _sign_in(
    plugin: Json, context: Context, environ: Mapping[str, str], hint: str
) -> tuple[Json, float]:
    """The library would hide a plugin's failure, and give it the server's old environment."""
    program = str(plugin.get("command"))
    spec: Json = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = context.cluster
    question = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {
        "HOME": os.path.expanduser("~"),  # noqa: ASYNC240 (no disk is read)
        **environ,
        **{str(each["name"]): str(each["value"]) for each in plugin.get("env") or ()},
        "KUBERNETES_EXEC_INFO": json.dumps(question),
    }
    pipe, arguments = asyncio.subprocess.PIPE, map(str, plugin.get("args") or ())
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            env=variables,
        )
    except OSError as error:
        install = last_words(str(plugin.get("installHint") or "")) or hint
        raise Unreachable(f"its sign-in plugin {program}: {error.strerror}", install) from None
    try:
        output, errors = await asyncio.wait_for(process.communicate(), PLUGIN_SECONDS)
    except TimeoutError:
        raise Unreachable(f"{program} gave no answer in {PLUGIN_SECONDS} s", hint) from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise Unreachable(f"{program} failed: {last_words(errors.decode(errors='replace'))}", hint)
    try:
        return _user_in(json.loads(output)["status"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Unreachable(f"{program} printed no ExecCredential", hint) from None


def _user_in(status: Json) -> tuple[Json, float]:
    user = {"token": status["token"]} if status.get("token") else {}
    if not user or status.get("clientCertificateData"):
        for part in "Certificate", "Key":
            data = base64.b64encode(status[f"client{part}Data"].encode()).decode()
            user[f"client-{part.lower()}-data"] = data
    if expiry := status.get("expirationTimestamp"):
        return user, max(datetime.fromisoformat(expiry).timestamp() - 60, time.time() + 10)
    return user, time.time() + _UNDATED_SECONDS


def _proxy(server: str, environ: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name) or ""

    url, exempt = urlsplit(server), f"localhost,127.0.0.0/8,::1/128,{variable('no_proxy')}"
    for network in exempt.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(
                network.strip(), False
            ):
                return None
    if variable("no_proxy") == "*" or proxy_bypass_environment(url.netloc, {"no": exempt}):
        return None
    return variable(f"{url.scheme}_proxy") or None
