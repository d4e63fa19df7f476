"""The bubblewrap command line, as a pure function of what is to be mounted."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SHELL = ("--", "bash")


@dataclass(frozen=True, slots=True)
class Mount:
    """One entry of the sandbox's file system."""

    kind: Literal["read", "write", "link", "hide folder", "hide file", "proc", "dev"]
    target: Path
    source: Path | None = None  # The target itself, unless given.


def arguments(mounts: Sequence[Mount], *, network: bool, cwd: Path) -> list[str]:
    """The options for bubblewrap. A deeper mount covers a shallower one; on the same path, the later one wins.

    With `network`, the sandbox shares the network namespace that bubblewrap is started in.
    """
    # Started by root, bubblewrap would keep the capabilities that undo mounts.
    argv = ["--unshare-all", "--new-session", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"]
    if network:
        argv.append("--share-net")
    by_target = {mount.target: mount for mount in mounts}
    ordered = sorted(by_target.values(), key=lambda mount: len(mount.target.parts))
    for mount in ordered:
        source, target = str(mount.source or mount.target), str(mount.target)
        argv += {
            "read": ["--ro-bind-try", source, target],
            "write": ["--bind-try", source, target],
            "link": ["--symlink", source, target],
            "hide folder": ["--tmpfs", target],
            "hide file": ["--ro-bind", "/dev/null", target],
            "proc": ["--proc", target],
            "dev": ["--dev", target],
        }[mount.kind]
    # Otherwise a write beside the mounts would seem to work, and vanish with the command.
    if Path("/") not in by_target:
        argv += ["--remount-ro", "/"]
    return [*argv, "--chdir", str(cwd)]


def script(command: str) -> bytes:
    """The input for SHELL. That is process 1, so when it ends the kernel kills all others before bubblewrap returns."""
    return f'set -- {shlex.quote(command)}; bash -c "$1" </dev/null; exit\n'.encode(errors="surrogateescape")
