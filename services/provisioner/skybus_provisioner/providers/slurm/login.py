"""Where Slurm's commands run: on a login node, or on the server itself."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

from skybus_provisioner.providers.protocol import ByteStream
from skybus_provisioner.providers.remote import shell
from skybus_provisioner.providers.remote.shell import Shell
from skybus_shared import environment

# Some sites put Slurm on the PATH of login shells only.
_FIND_SLURM = """
if ! command -v sbatch >/dev/null; then
  found=$(bash -lc 'echo; echo "$SLURM_CONF"; echo "$PATH"' 2>/dev/null </dev/null | tail -n 2)
  { read -r conf; read -r path; } <<END
$found
END
  PATH=$PATH${path:+:$path}
  [ -z "$conf" ] || export SLURM_CONF="$conf"
fi
command -v sbatch >/dev/null || { echo "there is no sbatch on the PATH"; exit 127; }
unset SSH_CLIENT SSH_CONNECTION SSH_AUTH_SOCK
"""


class Login:
    def __init__(self, machine: Shell, workdir: str, guard: str = "") -> None:
        """`guard` goes before whatever leads to a task's code being run."""
        self.shell, self.guard = machine, guard
        self.prelude = f"{_FIND_SLURM}root={shell.folder(workdir)}\n"

    async def run(self, script: str, data: bytes = b"") -> str:
        return await shell.run(self.shell, self.prelude + script, data)


def own_shell(environ: Mapping[str, str]) -> Shell:
    variables = environment.select(environ, (*environment.HOST_VARIABLES, "SLURM_CONF*"))
    return partial(_start, variables | {"HOME": os.path.expanduser("~")})


@asynccontextmanager
async def _start(variables: dict[str, str]) -> AsyncIterator[ByteStream]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *shell.ENTRY,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                cwd="/",
                env=variables,
                start_new_session=True,
            )
        try:
            reader, writer = await asyncio.open_unix_connection(
                sock=ours.dup(), limit=shell.CHUNK_BYTES
            )
            try:
                yield reader, writer
            finally:
                writer.transport.abort()
        finally:
            ours.close()
            await _end(process)


async def _end(process: asyncio.subprocess.Process) -> None:
    """It usually ends with its input."""
    try:
        await asyncio.wait_for(process.wait(), 3)
    except TimeoutError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
