"""Tunnels: bytes to and from a node, through the provisioner that holds its link."""

from skybus_shared.contracts.base import Model, Query


def tunnel_route(node_id: str) -> str:
    return f"skybus.tun.open.{node_id}"


class TunnelOpened(Model):
    pass


class OpenTunnel(Query[TunnelOpened], to="provisioner", name="open_tunnel"):
    id: str
    node_id: str
    port: int | None
    command: str | None

    def bus_subject(self) -> str:
        return tunnel_route(self.node_id)
