"""A question on the side, whose answer a command can do without."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from skybus._client import Client
from skybus._errors import SkybusError

Answer = TypeVar("Answer")
PATIENCE_SECONDS = 1


class Glance(Generic[Answer]):
    """Asks in the background and starts no server, so several that fail cost a second in all."""

    def __init__(self, workspace: str | None, of: str, ask: Callable[[Client], Answer]) -> None:
        self._answer: Answer | SkybusError = SkybusError(f"The {of} is slow to answer.")
        self._gives_up_at = time.monotonic() + PATIENCE_SECONDS
        self._asking = threading.Thread(target=self._ask, args=(workspace, ask), daemon=True)
        self._asking.start()

    def answer(self) -> Answer | SkybusError:
        self._asking.join(max(self._gives_up_at - time.monotonic(), 0))
        return self._answer

    def _ask(self, workspace: str | None, ask: Callable[[Client], Answer]) -> None:
        try:
            with Client(
                workspace=workspace, on_progress=lambda _: None, retry_for=0, start_server=False
            ) as client:
                self._answer = ask(client)
        except SkybusError as error:
            self._answer = error
