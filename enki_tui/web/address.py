"""Where the server listens."""

import os
import socket
from ipaddress import ip_address

from enki_tui.core.errors import ConfigError


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise ConfigError(f"--host {host!r}: there is no such host.") from None
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise ConfigError(
            f"Cannot listen on {host} port {port}: {reason}. Give another --host or --port; --port 0 picks a free one."
        ) from None


def is_exposed(listener: socket.socket) -> bool:
    return not ip_address(listener.getsockname()[0]).is_loopback


def origin_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)  # Browsers refuse to open these.
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
