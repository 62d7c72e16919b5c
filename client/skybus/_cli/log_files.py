"""`--sync-down`, for every command that shows logs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skybus._logs import LogStream

if TYPE_CHECKING:
    from skybus._task_logs import TaskLogStream


log_folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="~/sky_logs",
    show_default=True,
    help="Where --sync-down makes its folders.",
)


def with_end_mark(stream: "LogStream | TaskLogStream") -> Iterator[bytes]:
    """A file outlives the warning that its end may be missing."""
    data = b"\n"
    for data in stream:
        yield data
    for gap in (gap for gap in stream.gaps if gap.size is None):
        yield b"\n" * (not data.endswith(b"\n")) + f"[skybus: {gap}]\n".encode()


def save_log(log: Iterable[bytes], path: Path) -> None:
    blocks = iter(log)
    first = next(blocks, b"")  # A log that is refused must leave no file.
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(first)
        file.writelines(blocks)
