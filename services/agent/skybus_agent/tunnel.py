"""The channels that tunnels from the gateway end in."""

from __future__ import annotations

import asyncio
import io
import os
import socket
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import AsyncIterator, Awaitable, Callable, Sequence

from skybus_agent import forks, login, sftp, shell, switchboard
from skybus_agent.keeper import STRAGGLER_GRACE_SECONDS, Keeper
from skybus_agent.node import Node, StepFailed
from skybus_shared.link.leftovers import Family
from skybus_shared.link.mux import Channel

FLUSH_SECONDS = 5  # For what was sent just before a close.


async def serve_port(channel: Channel) -> None:
    port = channel.header.get("port")
    if not isinstance(port, int) or not 0 < port < 65536:
        channel.close(f"{port!r} is not a port number")
        return
    try:
        connection = await _connect(port)
    except OSError as error:
        channel.close(f"port {port}: {os.strerror(error.errno or 0).lower()}")
        return
    await _join(channel, connection, f"port {port}")


async def serve_hold(channel: Channel) -> None:
    await channel.send_json({"ready": True})
    await channel.wait_closed()


async def serve_shell(node: Node, channel: Channel) -> None:
    command, size = channel.header.get("command"), channel.header.get("terminal")
    variables = channel.header.get("variables", {})
    if "\0" in (command or ""):
        channel.close("a command cannot hold NUL characters")
        return

    def program() -> int:
        login.become(node, command, variables, terminal=size is not None)

    await _serve_session(node, channel, program, size)


async def serve_sftp(node: Node, channel: Channel) -> None:
    await _serve_session(node, channel, lambda: sftp.serve(node), None)


async def _serve_session(
    node: Node, channel: Channel, program: Callable[[], int], size: Sequence[int] | None
) -> None:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            forks.fork(lambda: switchboard.keep(node, program, size, theirs), [theirs.fileno()])
        ours.setblocking(False)
        await _join(channel, ours, "its keeper")


async def _join(channel: Channel, connection: socket.socket, peer: str) -> None:
    with connection:
        await channel.send_json({"ready": True})
        await splice(channel, connection, peer)


async def splice(channel: Channel, connection: socket.socket, peer: str) -> None:
    async def pass_up() -> None:
        try:
            while data := await read(connection.fileno()):
                await channel.send(data)
            channel.end()
        except OSError as error:
            channel.close(f"{peer}: {error.strerror}")

    async def pass_down() -> None:
        with suppress(OSError):  # The answer of a server that hung up early is still wanted.
            while data := await channel.receive():
                await _write(connection.fileno(), data)
            connection.shutdown(socket.SHUT_WR)

    async with _running(pass_up(), pass_down(), channel.wait_closed()) as (up, down, closed):
        await asyncio.wait([up, closed], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([down, closed], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([down], timeout=FLUSH_SECONDS)


async def _connect(port: int) -> socket.socket:
    """Tries both loopback addresses, without the name lookup that would start a thread."""
    errors = []
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with ExitStack() as on_failure:
            try:
                connection = on_failure.enter_context(socket.socket(family))
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await asyncio.get_running_loop().sock_connect(connection, (host, port))
            except OSError as error:
                errors.append(error)
            else:
                on_failure.pop_all()
                return connection
    raise errors[0]


async def serve_exec(node: Node, channel: Channel) -> None:
    command = channel.header.get("command")
    if not isinstance(command, str) or "\0" in command:
        channel.close("an exec needs a command, without NUL characters")
        return
    with ExitStack() as ours:
        with ExitStack() as theirs:
            stdin, to_stdin = os.pipe()
            theirs.callback(os.close, stdin)
            feed = ours.enter_context(io.FileIO(to_stdin, "w"))
            output, stdout = os.pipe()
            ours.callback(os.close, output)
            theirs.callback(os.close, stdout)
            lifeline, their_lifeline = socket.socketpair()
            ours.enter_context(lifeline)
            theirs.enter_context(their_lifeline)
            forks.fork(
                lambda: _keep(node, command, stdin, stdout, output, their_lifeline),
                keep=[stdin, stdout, output, their_lifeline.fileno()],
            )
        for descriptor in (to_stdin, output, lifeline.fileno()):
            os.set_blocking(descriptor, False)
        await channel.send_json({"ready": True})
        pumps = (_feed(channel, feed), _deliver(channel, output, lifeline), channel.wait_closed())
        async with _running(*pumps) as (_, delivered, closed):
            await asyncio.wait([delivered, closed], return_when=asyncio.FIRST_COMPLETED)


def _keep(
    node: Node, command: str, stdin: int, stdout: int, output: int, lifeline: socket.socket
) -> int:
    """Runs the command. It ends when the agent hangs up the lifeline, as by dying."""
    keeper = Keeper(Family(node.home, os.urandom(8).hex()), "skybus-exec", is_session=True)

    def body() -> int:
        for source, target in ((stdin, 0), (stdout, 1), (stdout, 2)):
            os.dup2(source, target)
        try:
            shell.become(node, command, {}, own_python=node.venv.exists(), quiet_start=True)
        except (StepFailed, OSError) as error:
            os.write(1, f"skybus: {error}\n".encode(errors="replace"))
        return 126

    def pause(seconds: float) -> None:
        keeper.wait([], seconds)

    keeper.start(body, keep=[stdin, stdout])
    os.close(stdin)
    os.close(stdout)
    hung_up = False
    while keeper.returncode is None and not hung_up and not keeper.stopping:
        hung_up = lifeline.fileno() in keeper.wait([lifeline.fileno()])
    if keeper.returncode is None:
        keeper.end(keeper.attached, STRAGGLER_GRACE_SECONDS, pause)
    else:
        keeper.end_stragglers(STRAGGLER_GRACE_SECONDS, pause)
        with suppress(OSError):
            lifeline.send(b"%d" % (keeper.exit_code or 0))
            lifeline.recv(1)  # The output is the agent's to read until it hangs up.
    lifeline.close()
    keeper.linger(output)
    return 0


async def _feed(channel: Channel, stdin: io.FileIO) -> None:
    with stdin:
        while data := await channel.receive():
            with suppress(BrokenPipeError):  # Input that nobody reads must not stall the sender.
                await _write(stdin.fileno(), data)


async def _deliver(channel: Channel, output: int, lifeline: socket.socket) -> None:
    # Once the command has exited, one more read is the last: a daemon may hold the pipe for ever.
    status = None
    while status is None:
        await ready(readers=[output, lifeline.fileno()])
        with suppress(BlockingIOError):
            status = lifeline.recv(16).decode() or "unknown"
        with suppress(BlockingIOError):
            data = os.read(output, 2**20)
            await channel.send(data)
            if not data and status is None:
                await ready(readers=[lifeline.fileno()])
    if status == "0":
        channel.end()
    else:
        channel.close(f"exit status {status}")


@asynccontextmanager
async def _running(*pumps: Awaitable[None]) -> AsyncIterator[list[asyncio.Future[None]]]:
    """Their errors are dropped: each means that the channel has closed."""
    tasks: list[asyncio.Future[None]] = [asyncio.ensure_future(pump) for pump in pumps]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def read(descriptor: int) -> bytes:
    while True:
        await ready(readers=[descriptor])
        with suppress(BlockingIOError):
            return os.read(descriptor, 2**18)


async def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            await ready(writers=[descriptor])


async def ready(readers: Sequence[int] = (), writers: Sequence[int] = ()) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    with ExitStack() as watching:
        for descriptor in readers:
            loop.add_reader(descriptor, event.set)
            watching.callback(loop.remove_reader, descriptor)
        for descriptor in writers:
            loop.add_writer(descriptor, event.set)
            watching.callback(loop.remove_writer, descriptor)
        await event.wait()
