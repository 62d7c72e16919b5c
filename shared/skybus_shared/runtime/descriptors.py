"""The limit on open files, which is often 1,024. Each link and each open request needs one."""

import resource
from contextlib import suppress


def allow_many_files() -> None:
    """Child processes inherit it."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in 2**20, hard, 10_240:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
