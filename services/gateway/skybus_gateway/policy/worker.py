"""The process that a policy class runs in. It answers each line of JSON with another."""

import importlib
import json
import os
import re
import signal
import sys
import traceback
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from skybus_shared.policy import Policy, Refuse, Request


def main(class_path: str, folder: str, seconds: str) -> None:
    questions, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a policy prints goes to the log.
    sys.path.append(folder)
    loaded = _Loaded(class_path)
    for line in questions:
        signal.alarm(int(seconds))  # In case the gateway, which would end a hang, has died.
        print(_answer(loaded, line), file=answers, flush=True)
        signal.alarm(0)


class _Loaded:
    def __init__(self, class_path: str) -> None:
        self._module, self._name = re.split(r"[.:](?=\w+$)", class_path)
        self._policy: Policy | None = None
        self._source: tuple[str | None, object] = None, None

    def is_stale(self) -> bool:
        file, stamp = self._source
        return self._policy is not None and _stamp(file) != stamp

    def policy(self) -> Policy:
        if self._policy is None:
            file = found.origin if (found := find_spec(self._module)) else None
            self._source = file, _stamp(file)
            kind = getattr(importlib.import_module(self._module), self._name)
            if not (isinstance(kind, type) and issubclass(kind, Policy)):
                raise TypeError(f"{self._name} is not a subclass of skybus.policy.Policy")
            self._policy = kind()
        return self._policy


def _stamp(file: str | None) -> object:
    if not (file and os.path.exists(file)):
        return None
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _answer(loaded: _Loaded, line: str) -> str:
    if loaded.is_stale():
        return json.dumps({"stale": True})
    try:
        policy = loaded.policy()
    except Exception as error:
        return json.dumps({"stale": True, **_failure("its class cannot be loaded", error)})
    try:
        request = policy.review(Request(**json.loads(line)))
        if not isinstance(request, Request):
            return json.dumps({"failed": "its `review` did not return the request"})
        return json.dumps({"request": asdict(request)}, allow_nan=False)
    except Refuse as refuse:
        return json.dumps({"refused": str(refuse)})
    except Exception as error:
        return json.dumps(_failure(f"it raised {type(error).__name__}", error))


def _failure(cause: str, error: Exception) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
    where = f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    return {"failed": cause, "details": f"{type(error).__name__}: {str(error)[:500]}{where}"}


if __name__ == "__main__":
    main(*sys.argv[1:])
