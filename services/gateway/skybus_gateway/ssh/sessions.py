"""The SSH channel that runs a shell, a command or the SFTP server."""

import asyncio
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import asyncssh

from skybus_gateway.racing import until_one_ends
from skybus_gateway.reaching import ReachedNode
from skybus_gateway.ssh.channels import Channel
from skybus_gateway.ssh.wire import Wire
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.tunnels import Sftp, Shell
from skybus_shared.link import session_frames
from skybus_shared.link.frames import LinkError
from skybus_shared.link.session_frames import INPUT_WINDOW, MAX_PAYLOAD, NUMBER, SIZE, Kind
from skybus_shared.runtime.pipe import Pipe, PipeClosed
from skybus_shared.runtime.waiting import woken

_SSH_FAILED = 255
_SIGNALS = {number.value: number.name.removeprefix("SIG") for number in signal.Signals}


class Session(Channel, asyncssh.SSHServerSession[bytes]):
    _channel: asyncssh.SSHServerChannel[bytes]

    def __init__(self, node: ReachedNode, wire: Wire) -> None:
        super().__init__(node, wire)
        self._on_terminal = False
        self._credit = INPUT_WINDOW
        self._credited = asyncio.Event()
        self._notices: dict[Kind, bytes] = {}  # The newest of each kind that is yet to be sent.
        self._noticed = asyncio.Event()
        self._turn = asyncio.Lock()

    def connection_made(self, chan: Any) -> None:
        super().connection_made(chan)
        # AsyncSSH finds a request's handler by name, and has none for this one. Without it,
        # `ssh dev yes | head` would never end.
        chan._process_eow_at_openssh_dot_com_request = self._output_unread

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Mapping[int, int]
    ) -> bool:
        self._on_terminal = True
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._notify(Kind.RESIZE, SIZE.pack(*self._size()))

    async def serve(self) -> None:
        await self._started.wait()
        if self._closed.is_set():
            return
        try:
            async with self._node.tunnel(self._target()) as pipe:
                await until_one_ends(
                    self._send_input(pipe), self._send_notices(pipe), self._deliver(pipe)
                )
        except Refusal as refusal:
            await self._fail(str(refusal))

    def _target(self) -> Shell | Sftp:
        if self._channel.get_subsystem():
            return Sftp()
        variables = {
            name.decode(errors="replace"): value.decode(errors="replace")
            for name, value in self._channel.get_environment_bytes().items()
        }
        if terminal_type := self._channel.get_terminal_type():
            variables["TERM"] = terminal_type
        size = self._size() if self._on_terminal else None
        return Shell(command=self._channel.get_command(), variables=variables, terminal=size)

    def _size(self) -> tuple[int, int]:
        columns, rows, _, _ = self._channel.get_terminal_size()
        return min(rows, 0xFFFF), min(columns, 0xFFFF)

    def _output_unread(self, _: object) -> bool:
        self._notify(Kind.STDOUT_UNREAD, b"")
        return True

    def _notify(self, kind: Kind, payload: bytes) -> None:
        self._notices[kind] = payload
        self._noticed.set()

    async def _send(self, pipe: Pipe, kind: Kind, payload: bytes) -> None:
        async with self._turn:
            with suppress(PipeClosed):  # The node's last output may still be on its way.
                await pipe.send(session_frames.encode(kind, payload))

    async def _send_input(self, pipe: Pipe) -> None:
        """Returns when the client has closed the channel."""
        while data := await self._read():
            for start in range(0, len(data), MAX_PAYLOAD):
                piece = data[start : start + MAX_PAYLOAD]
                while self._credit < len(piece):
                    await woken(self._credited, None)
                self._credit -= len(piece)
                await self._send(pipe, Kind.STDIN, piece)
        await self._send(pipe, Kind.STDIN, b"")
        await self._closed.wait()

    async def _send_notices(self, pipe: Pipe) -> None:
        while await woken(self._noticed, None):
            while self._notices:
                await self._send(pipe, *self._notices.popitem())

    async def _deliver(self, pipe: Pipe) -> None:
        """Returns when the program has ended, or the tunnel has."""
        decoder, cause = session_frames.Decoder(), ""
        try:
            while data := await pipe.receive():
                for kind, payload in decoder.feed(data):
                    if kind is Kind.STDOUT:
                        await self._write(payload)
                    elif kind is Kind.STDERR:
                        await self._write(payload, asyncssh.EXTENDED_DATA_STDERR)
                    elif kind is Kind.TAKEN:
                        self._credit += NUMBER.unpack(payload)[0]
                        self._credited.set()
                    elif kind is Kind.EXIT:
                        self._exit(*NUMBER.unpack(payload))
                        return
        except (PipeClosed, LinkError) as error:
            cause = str(error)
        name = self._node.cluster_name
        await self._fail(f"The session on {name} was lost: {cause or 'it was ended on the node'}.")

    def _exit(self, status: int) -> None:
        self._channel.write_eof()
        if status < 0:
            self._channel.exit_with_signal(_SIGNALS.get(-status, "KILL"))
        else:
            self._channel.exit(status)

    async def _fail(self, message: str) -> None:
        line = f"skybus: {message}" + ("\r\n" if self._on_terminal else "\n")
        await self._write(line.encode(), asyncssh.EXTENDED_DATA_STDERR)
        self._exit(_SSH_FAILED)
