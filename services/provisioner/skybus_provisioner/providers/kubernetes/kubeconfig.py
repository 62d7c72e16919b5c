"""The contexts: from KUBECONFIG, and the server's own if it runs in a pod.

The library has a reader of its own, but its errors quote the entries, tokens and all.
"""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from skybus_provisioner.providers.kubernetes.merging import Json

IN_CLUSTER = "in-cluster"
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_BYTES = 16 * 2**20
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Context(NamedTuple):
    name: str
    namespace: str
    cluster: Json
    user: Json

    @property
    def server(self) -> str:
        return str(self.cluster.get("server") or "").rstrip("/")

    def __repr__(self) -> str:
        return f"Context({self.name!r})"


class Kubeconfig(NamedTuple):
    paths: str
    contexts: dict[str, Context]  # The current one is first.
    problems: dict[str, str]  # By file.


def paths_in(environ: Mapping[str, str]) -> str:
    return environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")


def load(paths: str, environ: Mapping[str, str]) -> Kubeconfig:
    """As with kubectl, the first file to give a name has its way."""
    entries: dict[str, dict[str, Json]] = {"context": {}, "cluster": {}, "user": {}}
    current, problems = None, {}
    for path in map(Path, filter(None, paths.split(os.pathsep))):
        try:
            status = path.stat()
            file = _read(path, status.st_mtime_ns, status.st_size)
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            problems[str(path)] = getattr(error, "strerror", None) or str(error)
            continue
        current = current or file.get("current-context")
        for kind, known in entries.items():
            for name, entry in _named(file, kind, path.parent):
                known.setdefault(name, entry)
    contexts = {
        name: Context(
            name,
            str(entry.get("namespace") or "default"),
            entries["cluster"].get(str(entry.get("cluster")), {}),
            entries["user"].get(str(entry.get("user")), {}),
        )
        for name, entry in sorted(entries["context"].items(), key=lambda item: item[0] != current)
    }
    if own := _in_cluster(environ):
        contexts.setdefault(IN_CLUSTER, own)
    return Kubeconfig(paths, contexts, problems)


@lru_cache(maxsize=32)
def _read(path: Path, modified: int, size: int) -> Json:
    if size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    try:
        file = yaml.safe_load(path.read_bytes()) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            "it is not valid YAML" + (f", at line {mark.line + 1}" if mark else "")
        ) from None
    if not isinstance(file, dict):
        raise ValueError("it is not a kubeconfig")
    return file


def _named(file: Json, kind: str, folder: Path) -> list[tuple[str, Json]]:
    items: Any = file.get(f"{kind}s")
    found = []
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(entry := item.get(kind), dict):
            entry = {key: value for key, value in entry.items() if value not in (None, "")}
            entry |= {key: str(folder / str(entry[key])) for key in _PATHS if key in entry}
            plugin = entry.get("exec")
            if isinstance(plugin, dict) and "/" in str(plugin.get("command")):
                entry["exec"] = plugin | {"command": str(folder / plugin["command"])}
            found.append((str(item.get("name")), entry))
    return found


def _in_cluster(environ: Mapping[str, str]) -> Context | None:
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT", 443)
    if not (host and (SERVICE_ACCOUNT / "token").is_file()):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
    named = environ.get("SKYBUS_PROVIDER_KUBERNETES_NAMESPACE")
    namespace = named or (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return Context(IN_CLUSTER, namespace, cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")})
