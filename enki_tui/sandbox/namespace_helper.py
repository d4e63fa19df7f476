"""A script for what only a process inside the sandbox's namespaces can do. A process with threads cannot enter them.

Usage: python -I -S namespace_helper.py JOB ARGUMENT… with a Unix socket as stdin, over which the descriptors that it
makes are sent back. A socket stays in the network in which it was made, and a namespace lasts as long as a descriptor
of it.
"""

import _socket  # `socket` takes as long to import as Python takes to start.
import array
import ctypes
import fcntl
import os
import struct
import sys

_CLONE_NEWNS = 0x20000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_NS_GET_USERNS = 0xB701
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_AT_FDCWD = -100
_OPEN_TREE_CLONE = 1
_AT_SYMLINK_NOFOLLOW = 0x100
_MOVE_MOUNT_F_EMPTY_PATH = 4

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    return result


def enter(*namespaces: str) -> None:
    for descriptor in [os.open(path, os.O_RDONLY) for path in namespaces]:
        checked(libc.setns(descriptor, 0))


def new_sockets(families: tuple[str, ...]) -> list[int]:
    return [_socket.socket(int(family)).detach() for family in families]


def new_network(user: str, *families: str) -> list[int]:
    """A network with only loopback, and then sockets in it."""
    enter(user)
    checked(libc.unshare(_CLONE_NEWNET))
    fcntl.ioctl(_socket.socket().detach(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return [os.open("/proc/self/ns/net", os.O_RDONLY), *new_sockets(families)]


def sockets(user: str, network: str, *families: str) -> list[int]:
    enter(user, network)
    return new_sockets(families)


def overlays(user: str, *folders: str) -> list[int]:
    """A mount namespace with an overlay for each pair: a lower folder, and one with `upper`, `work` and `merged`."""
    enter(user)
    checked(libc.unshare(_CLONE_NEWNS))
    for lower, folder in zip(folders[::2], folders[1::2], strict=True):
        os.chdir(folder)  # Relative names and a descriptor keep commas and colons out of the options.
        options = f"lowerdir=/proc/self/fd/{os.open(lower, os.O_DIRECTORY)},upperdir=upper,workdir=work,userxattr"
        checked(libc.mount(b"overlay", b"merged", b"overlay", 0, options.encode()))
    return [os.open("/proc/self/ns/mnt", os.O_RDONLY)]


def links(mounts: str, *paths: str) -> list[int]:
    """Mount the symlink of each pair over its file, which bubblewrap cannot do."""
    namespace = os.open(mounts, os.O_RDONLY)
    checked(libc.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0))
    checked(libc.setns(namespace, 0))
    for link, file in zip(map(os.fsencode, paths[::2]), map(os.fsencode, paths[1::2]), strict=True):
        tree = checked(libc.syscall(_OPEN_TREE, _AT_FDCWD, link, _OPEN_TREE_CLONE | _AT_SYMLINK_NOFOLLOW))
        checked(libc.syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, file, _MOVE_MOUNT_F_EMPTY_PATH))
    return []


if __name__ == "__main__":
    jobs = {"new_network": new_network, "sockets": sockets, "overlays": overlays, "links": links}
    try:
        made = jobs[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
    except OSError as error:
        sys.exit(str(error))
    _socket.socket(fileno=0).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", made))])
    os._exit(0)
