"""Tunnels: bytes to and from a node, through the provisioner that holds its link."""

from typing import Annotated, Literal

from pydantic import Field

from skybus_shared.contracts.base import Model, Query


def tunnel_route(node_id: str) -> str:
    return f"skybus.tun.open.{node_id}"


class Port(Model):
    kind: Literal["port"] = "port"
    port: int


class Exec(Model):
    kind: Literal["exec"] = "exec"
    command: str


class Shell(Model):
    kind: Literal["shell"] = "shell"
    command: str | None
    variables: dict[str, str]
    terminal: tuple[int, int] | None  # Rows and columns.


class Sftp(Model):
    kind: Literal["sftp"] = "sftp"


class Hold(Model):
    """Carries nothing. Like any tunnel, it holds off autostop and ends with the link."""

    kind: Literal["hold"] = "hold"


# Each is the header of a channel on the node's link.
Target = Annotated[Port | Exec | Shell | Sftp | Hold, Field(discriminator="kind")]


class TunnelOpened(Model):
    pass


class OpenTunnel(Query[TunnelOpened], to="provisioner", name="open_tunnel"):
    id: str
    node_id: str
    target: Target

    def bus_subject(self) -> str:
        return tunnel_route(self.node_id)
