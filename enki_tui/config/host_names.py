"""One spelling for each host, so that a rule and a connection can be compared."""

import contextlib
import ipaddress
import re
import socket

LOCALHOST = "localhost"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?")
_NAME = re.compile(r"[a-z0-9_*-]+(\.[a-z0-9_*-]+)*")
_LONGEST_NAME = 253


def split_host(text: str) -> tuple[str, int | None]:
    """The canonical host and the port, if any, of HOST or HOST:PORT. Raises ValueError for anything else."""
    match = _HOST_AND_PORT.fullmatch(text)
    if match is None:
        return canonical_host(text), None  # An IPv6 address without brackets.
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65_536:
        raise ValueError(f"{port} is not a port")
    return canonical_host(match["bracketed"] or match["host"]), port


def canonical_host(written: str) -> str:
    """Lower case and ASCII, an address in its usual form, and `localhost` for every name of this machine's loopback."""
    host = written.strip().lower().rstrip(".")
    if re.fullmatch(r"[\da-fx.]+", host):
        with contextlib.suppress(OSError):  # Resolvers also read 0x7f.1 and 2130706433 as addresses.
            host = socket.inet_ntoa(socket.inet_aton(host))
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host.partition("%")[0])
        address = getattr(address, "ipv4_mapped", None) or address
        return LOCALHOST if address.is_loopback or address.is_unspecified else str(address)
    host = host if host.isascii() else host.encode("idna").decode()
    if len(host) > _LONGEST_NAME or not _NAME.fullmatch(host):
        raise ValueError("it is not a host's name or address")
    return LOCALHOST if host.endswith(f".{LOCALHOST}") else host


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
