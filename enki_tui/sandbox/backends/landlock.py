"""Confines commands with Landlock and seccomp, which need neither a system package nor user namespaces."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version, supported
from landlockpy.flags import fs_for_abi, scope_for_abi

from enki_tui.core.errors import EnkiballError
from enki_tui.sandbox.backends import seccomp
from enki_tui.sandbox.backends.interface import Ended, Launch
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.host import run_supervised
from enki_tui.sandbox.policy import within
from enki_tui.sandbox.process import Sink

_OLDEST_ABI = 3  # Before it, any of the user's files could be truncated.
_SIGNALS_ABI = 6
_UNIX_SOCKETS_ABI = 9
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = fs_for_abi(_UNIX_SOCKETS_ABI) & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
_OF_A_FILE = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
# Not the terminals, where the user types, and not /dev/shm, which the user's other programs share.
_DEVICES = ("null", "zero", "full", "random", "urandom")


@dataclass(frozen=True)
class Landlock:
    abi: int
    name = "Landlock"

    @classmethod
    def of_this_kernel(cls) -> "Landlock":
        if not (supported() and seccomp.is_available()):
            raise EnkiballError("sandbox", "this kernel has no Landlock, or is neither for x86-64 nor for ARM64")
        if (abi := abi_version()) < _OLDEST_ABI:
            raise EnkiballError("sandbox", "Landlock needs Linux 6.2 or newer")
        if not hasattr(os, "O_PATH"):
            raise EnkiballError("sandbox", "Landlock needs a newer build of Python than this one, which lacks O_PATH")
        return cls(abi)

    @property
    def weakness(self) -> str:
        signals = "" if self.abi >= _SIGNALS_ABI else " and signal your other programs"
        return (
            "It cannot make .git or the project's settings read-only, so changes to them are undone after each command "
            "and the history is backed up. The network is all or nothing, without which local servers fail too. "
            f"Commands can see which files exist elsewhere, change their modes and times{signals}."
        )

    async def run(self, launch: Launch, sink: Sink, clock: Clock) -> Ended:
        scoped = scope_for_abi(self.abi) & (Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
        with Ruleset(handled_fs=fs_for_abi(self.abi), handled_net=AccessNet.NONE, scoped=scoped) as ruleset:
            _add_rules(ruleset, launch)
            program = seccomp.program(network=launch.network, unix_sockets=self.abi >= _UNIX_SOCKETS_ABI)
            return await run_supervised(
                launch.command,
                sink,
                clock,
                cwd=launch.cwd,
                env=launch.env,
                confinement={"ruleset": ruleset.fileno(), "filter": program},
                pass_fds=[ruleset.fileno()],
                terminal=launch.terminal,
            )


def _add_rules(ruleset: Ruleset, launch: Launch) -> None:
    hidden = [mount.target for mount in launch.mounts if mount.kind in ("hide file", "hide folder")]
    for mount in launch.mounts:
        if mount.kind in ("read", "proc"):
            _allow_reading(ruleset, mount.source or mount.target, hidden)
        elif mount.kind == "write":
            _allow(ruleset, mount.source or mount.target, _WRITE)
        elif mount.kind == "dev":
            # /dev/tty stands for whichever terminal controls the command, which can only be its own.
            for name in (*_DEVICES, "tty") if launch.terminal else _DEVICES:
                _allow(ruleset, mount.target / name, _OF_A_FILE)


def _allow_reading(ruleset: Ruleset, path: Path, hidden: Collection[Path]) -> None:
    """A rule has no exceptions, so a folder that holds something hidden is allowed entry by entry."""
    inside = [each for each in hidden if within(each, path)]
    if not inside:
        _allow(ruleset, path, _READ)
    elif path not in inside:
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if not entry.is_symlink():
                    _allow_reading(ruleset, entry, inside)


def _allow(ruleset: Ruleset, path: Path, access: AccessFS) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        ruleset.allow_path(path, access if os.path.isdir(path) else access & _OF_A_FILE)
