"""Where a call comes from. Pure."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Networks = Sequence[IPv4Network | IPv6Network]


def _parse(text: str) -> IPv4Address | IPv6Address | None:
    """Some proxies add the port."""
    text = text.strip()
    if text.startswith("[") or text.count(":") == 1:
        text = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_within(text: str, networks: Networks) -> bool:
    address = _parse(text)
    return address is not None and any(address in network for network in networks)


def client_of(peer: str, forwarded_for: str, proxies: Networks) -> str:
    """Each proxy appends whom it saw, so all that is left of the first stranger is hearsay."""
    client, hops = peer, forwarded_for.split(",")
    while hops and is_within(client, proxies) and (earlier := _parse(hops.pop())):
        client = str(earlier)
    return client


def site_of(text: str) -> str:
    """Whoever has one IPv6 address has its whole /64."""
    address = _parse(text)
    if isinstance(address, IPv6Address):
        return str(IPv6Network((address, 64), strict=False))
    return str(address or text)
