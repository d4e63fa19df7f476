"""Confines commands with bubblewrap, which gives each its own file system, processes and network."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sandbox.backends.box import Blueprint, Box, identity_of
from enki_tui.sandbox.backends.interface import Ended, Launch, Mount
from enki_tui.sandbox.backends.standby import Standby
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.process import Sink


@dataclass(frozen=True)
class Bubblewrap:
    program: Path
    standby: Standby
    mounts_proc: bool = True
    name = "bubblewrap"
    weakness = ""

    async def run(self, launch: Launch, sink: Sink, clock: Clock) -> Ended:
        blueprint = self._blueprint(launch)
        if launch.terminal:
            box = Box(blueprint, launch.terminal)
            await box.start()
        else:
            box = await self.standby.box_for(blueprint)
        status, killed = await box.run(launch.command, sink, clock, launch.on_ready)

        async def prewarm() -> None:
            if blueprint.is_current:
                with contextlib.suppress(OSError):  # The next command will hit the same error and report it.
                    await self.standby.prepare(blueprint)

        return Ended(status, killed, prewarm)

    def _blueprint(self, launch: Launch) -> Blueprint:
        mounts = [mount for mount in launch.mounts if mount.kind != "proc" or self.mounts_proc]
        argv = [*launch.entry, str(self.program), *_arguments(mounts, network=launch.network, cwd=launch.cwd)]
        env = dict(launch.env)
        # With these in its own environment, bubblewrap would load libraries that a command has written.
        for name in [name for name in env if name.startswith("LD_")]:
            argv += ["--setenv", name, env.pop(name)]
        paths = (launch.cwd, *(mount.source or mount.target for mount in mounts))
        return Blueprint(argv, env, {path: identity_of(path) for path in paths})


def _arguments(mounts: list[Mount], *, network: bool, cwd: Path) -> list[str]:
    """The options for bubblewrap. A deeper mount covers a shallower one; on the same path, the later one wins."""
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
            "temporary": ["--tmpfs", target],
            "proc": ["--proc", target],
            "dev": ["--dev", target],
        }[mount.kind]
    # Otherwise a write beside the mounts or in a hidden folder would seem to work, and vanish with the command.
    for mount in ordered:
        if mount.kind == "hide folder":
            argv += ["--remount-ro", str(mount.target)]
    if Path("/") not in by_target:
        argv += ["--remount-ro", "/"]
    return [*argv, "--chdir", str(cwd)]
