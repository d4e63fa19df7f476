"""Resolves host names, and tells private addresses from public ones. The proxy and the web tools judge alike."""

import asyncio
import ipaddress
import socket

from enki_tui.core.errors import ToolError


class Unresolved(ToolError):
    """A host name could not be resolved."""


def is_ip_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host).version)
    except ValueError:
        return False


def is_private(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    embedded = getattr(parsed, "ipv4_mapped", None) or getattr(parsed, "sixtofour", None)
    if parsed in ipaddress.ip_network("64:ff9b::/96"):
        embedded = ipaddress.ip_address(int(parsed) & 0xFFFFFFFF)
    return not (embedded or parsed).is_global or parsed.is_multicast


async def addresses_of(host: str) -> list[str]:
    """Resolve a host name. IPv4 addresses come first, because more networks route them."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Unresolved(f"The name {host} cannot be resolved: {getattr(error, 'strerror', error)}.") from None
    return sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda address: ":" in address)
