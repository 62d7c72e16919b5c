"""Runs a test's own small server beside it."""

import threading
from contextlib import contextmanager


@contextmanager
def served(server, poll_seconds=0.05):
    """For any server of `socketserver`'s kind. It takes up to `poll_seconds` to stop."""
    thread = threading.Thread(target=server.serve_forever, args=[poll_seconds], daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
