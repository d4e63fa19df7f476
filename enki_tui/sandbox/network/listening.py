"""Reads which TCP ports are listened on, from /proc."""

import contextlib
import ipaddress
import os
import re
import struct
from dataclasses import dataclass

_LISTENING = re.compile(r"^ *\d+: (\w+):(\w{4}) \w+:0000 0A (?:\S+ +){5}(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class Listening:
    address: str  # One at which it can be reached.
    port: int
    inode: int


def listening_sockets(pid: int | str = "self") -> list[Listening]:
    """Those of the network that this process is in, IPv4 first."""
    found = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as file:
            rows = _LISTENING.findall(file.read())
            found += [Listening(_address(address), int(port, 16), int(inode)) for address, port, inode in rows]
    return found


def _address(words: str) -> str:
    """The kernel prints each 32 bits in the machine's byte order."""
    packed = b"".join(struct.pack("=I", int(words[start : start + 8], 16)) for start in range(0, len(words), 8))
    address = ipaddress.ip_address(packed)
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_unspecified:
        return "127.0.0.1" if address.version == 4 else "::1"
    return str(address)


def processes_below(pid: int) -> list[int]:
    import psutil  # Slow to import.

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def sockets_held_below(pid: int) -> set[int]:
    """The inodes of the sockets that this process's descendants have open. This blocks."""
    inodes = set()
    for child in processes_below(pid):
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{child}/fd"):
                with contextlib.suppress(OSError):
                    if held := re.fullmatch(r"socket:\[(\d+)\]", os.readlink(f"/proc/{child}/fd/{descriptor}")):
                        inodes.add(int(held[1]))
    return inodes
