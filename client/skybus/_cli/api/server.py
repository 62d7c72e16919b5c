"""`api start` and `api stop`."""

import click

from skybus._cli.console import console
from skybus._cli.glance import Glance
from skybus._errors import InvalidRequestError
from skybus._local import LocalServer
from skybus._login import STANDALONE, choose_endpoint, chooser


def require_standalone() -> None:
    if choose_endpoint():
        raise InvalidRequestError(
            f"This command is for the standalone server, but {chooser()} names another.",
            f"To use the one on this machine, set SKYBUS_ENDPOINT={STANDALONE}.",
        )


@click.command("start")
@click.option("--separate", is_flag=True, help="Give each service its own process.")
@click.option("--host", help="Address to listen on (default: 127.0.0.1).")
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="Port to listen on.")
@click.option("--foreground", is_flag=True, help="Stay attached; Ctrl-C stops the server.")
@click.option(
    "--shared/--no-shared",
    default=None,
    help="Admit other users, and run no job on this machine. It is remembered.",
)
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this. It is remembered.")
@click.option("--tls-key", metavar="FILE", help="The certificate's key.")
@click.option("--no-tls", is_flag=True, help="Go back to plain HTTP.")
def start_command(
    separate: bool,
    host: str | None,
    port: int | None,
    foreground: bool,
    shared: bool | None,
    tls_cert: str | None,
    tls_key: str | None,
    no_tls: bool,
) -> None:
    """Start the standalone server. Other commands do so too."""
    require_standalone()
    server = LocalServer(console.progress)
    if (tls_cert is None) != (tls_key is None) or (no_tls and tls_cert):
        raise click.UsageError("Give both --tls-cert and --tls-key, or --no-tls.")
    if tls_cert is not None and tls_key is not None:
        server.set_certificate((tls_cert, tls_key))
    elif no_tls:
        server.set_certificate(None)
    if shared is not None:
        server.set_shared(shared)
    if foreground:
        server.run_in_foreground(separate=separate or None, host=host, port=port)
    server.hand_over_environment()
    console.on_interrupt = "Interrupted. The server may still start; `skybus api stop` stops it."
    gateway = server.locate(separate=separate or None, host=host, port=port)
    console.result(f"The server is running at {gateway.endpoint}")


@click.command("stop")
def stop_command() -> None:
    """Stop the standalone server. Clusters and their jobs go on; services' endpoints close."""
    require_standalone()
    services = Glance(None, "serve-controller", lambda client: client.serve.status()).answer()
    console.waiting("Stopping the server")
    was_running = LocalServer(console.progress).stop()
    console.result("The server is stopped." if was_running else "The server was not running.")
    if services and isinstance(services, list):
        names = ", ".join(service.name for service in services)
        console.warn(
            f"Nothing answers for {names} until `skybus api start`. The replicas go on running."
        )
