"""The seccomp filter that goes with Landlock, which by itself does not cover all sockets.

It is assembled here because the bindings of libseccomp need a system package, and this back end is for machines where
none can be installed.
"""

import errno
import platform
import socket
import struct
from typing import NamedTuple


class _Architecture(NamedTuple):
    audit_number: int
    socket: int
    socketpair: int
    kill: int
    denied: tuple[int, ...]  # The kernel's key rings, and attaching to other programs' System V shared memory.


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, socket=41, socketpair=53, kill=62, denied=(248, 249, 250, 30)),
    "aarch64": _Architecture(0xC00000B7, socket=198, socketpair=199, kill=129, denied=(217, 218, 219, 196)),
}
_IO_URING_SETUP = 425  # Its operations, which include making a socket, do not pass the filter.
_X32_CALLS = 0x40000000
_EVERY_PROCESS = 0xFFFFFFFF
_TYPE_WITHOUT_FLAGS = 0xF
# Offsets in struct seccomp_data.
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> list[bytes]:
    return [struct.pack("HBBI", code, skip_if_true, skip_if_false, value)]


def _load(offset: int) -> list[bytes]:
    return _instruction(0x20, offset)


def _mask(bits: int) -> list[bytes]:
    return _instruction(0x54, bits)


def _if_equal(value: int, then: list[bytes]) -> list[bytes]:
    return _instruction(0x15, value, 0, len(then)) + then


def _unless_equal(value: int, then: list[bytes]) -> list[bytes]:
    return _instruction(0x15, value, len(then), 0) + then


def _if_at_least(value: int, then: list[bytes]) -> list[bytes]:
    return _instruction(0x35, value, 0, len(then)) + then


def _fail(error: int) -> list[bytes]:
    return _instruction(0x06, 0x00050000 | error)


_ALLOW = _instruction(0x06, 0x7FFF0000)


def is_available() -> bool:
    return platform.machine() in _ARCHITECTURES


def program(*, network: bool, unix_sockets: bool) -> bytes:
    """Allow `unix_sockets` only where Landlock limits whom they reach: Docker's or D-Bus's would be a way out."""
    calls = _ARCHITECTURES[platform.machine()]
    families = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK] if network else []
    if unix_sockets:
        families.append(socket.AF_UNIX)
    on_socket = _load(_FIRST_ARGUMENT)
    for family in families:
        on_socket += _if_equal(family, _ALLOW)
    # Programs word this error as a missing network, which is what it is.
    on_socket += _if_equal(socket.AF_UNIX, _fail(errno.EACCES)) + _fail(errno.ENETUNREACH)
    # One of a pair of datagram sockets could still send to any other.
    on_socketpair = _load(_SECOND_ARGUMENT) + _mask(_TYPE_WITHOUT_FLAGS)
    on_socketpair += _if_equal(socket.SOCK_STREAM, _ALLOW) + _if_equal(socket.SOCK_SEQPACKET, _ALLOW)
    on_socketpair += _ALLOW if unix_sockets else _fail(errno.EACCES)

    instructions = _load(_ARCHITECTURE) + _unless_equal(calls.audit_number, _fail(errno.ENOSYS))
    instructions += _load(_NUMBER) + _if_at_least(_X32_CALLS, _fail(errno.ENOSYS))
    for number in (*calls.denied, _IO_URING_SETUP):
        instructions += _if_equal(number, _fail(errno.ENOSYS))
    instructions += _if_equal(calls.socket, on_socket) + _if_equal(calls.socketpair, on_socketpair)
    instructions += _if_equal(calls.kill, _load(_FIRST_ARGUMENT) + _if_equal(_EVERY_PROCESS, _fail(errno.EPERM)))
    return b"".join(instructions + _ALLOW)
