"""Confines commands with macOS's sandbox-exec.

It has not been tried on a Mac; the self-test decides whether it is used.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sandbox.backends.interface import Ended, Launch
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.host import run_supervised
from enki_tui.sandbox.policy import real
from enki_tui.sandbox.process import Sink

PROGRAM = Path("/usr/bin/sandbox-exec")
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (subpath "/System/Library")
  (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/Library/Apple") (subpath "/Library/Developer")
  (subpath "/Library/Frameworks") (subpath "/Library/Java") (subpath "/Applications/Xcode.app")
  (subpath "/private/var/db/timezone") (subpath "/private/var/select"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
# Of the Unix sockets, only the resolver's: Docker's or an agent's would be a way out.
_NETWORK = """\
(allow system-socket)
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.trustd.agent"))
"""
# Rules are added in this order, and the last one that fits a path decides.
_RULES = {
    "read": "allow file-read*",
    "write": "allow file-read* file-write*",
    "hide file": "deny file-read* file-write*",
    "hide folder": "deny file-read* file-write*",
}


@dataclass(frozen=True)
class Seatbelt:
    name = "Seatbelt"
    weakness = (
        "It is untested on a Mac. It does not make .git or the project's settings read-only, so changes to them are "
        "undone after each command and the history is backed up. The network is all or nothing, without which local "
        "servers fail too. Commands can see which files exist elsewhere, and a daemon can outlive its command."
    )

    async def run(self, launch: Launch, sink: Sink, clock: Clock) -> Ended:
        confinement = {"prefix": command_prefix(launch)}
        return await run_supervised(
            launch.command,
            sink,
            clock,
            cwd=launch.cwd,
            env=launch.env,
            confinement=confinement,
            terminal=launch.terminal,
        )


def command_prefix(launch: Launch) -> list[str]:
    """Paths are passed as parameters, so that no name can be read as part of the profile."""
    profile = _BASE + (_NETWORK if launch.network else "")
    parameters: list[str] = []
    if launch.terminal:
        profile += '(allow file-read* file-write-data file-ioctl (literal "/dev/tty") (literal (param "TERMINAL")))\n'
        parameters.append(f"-DTERMINAL={os.ttyname(launch.terminal.theirs)}")
    for kind, rule in _RULES.items():
        for mount in launch.mounts:
            if mount.kind == kind:
                profile += f'({rule} (subpath (param "PATH_{len(parameters)}")))\n'
                parameters.append(f"-DPATH_{len(parameters)}={real(mount.source or mount.target)}")
    return [str(PROGRAM), "-p", profile, *parameters, "--"]
