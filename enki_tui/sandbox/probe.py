"""Tries bubblewrap once, and says how to fix it if it does not work."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.text import one_line
from enki_tui.sandbox import bubblewrap
from enki_tui.sandbox.bubblewrap import Mount
from enki_tui.sandbox.toolchains import system_mounts

_CONTAINER = (
    "In a container, its seccomp profile is the cause: start it with --security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined, or let the container be the sandbox and run Enkiball with --no-sandbox."
)
_APPARMOR = (
    "On Ubuntu, AppArmor denies user namespaces to bubblewrap until its profile is loaded: sudo apt install "
    "apparmor-profiles && sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict."
)
_NAMESPACES = "Elsewhere, allow user namespaces (sysctl user.max_user_namespaces, kernel.unprivileged_userns_clone)."


@dataclass(frozen=True)
class Probe:
    """The result of trying bubblewrap: the program if it works, or else the problem and how to fix it."""

    program: Path | None = None
    mounts_proc: bool = False
    problem: str = ""
    remedy: str = ""


def probe(program: Path | None) -> Probe:
    if program is None:
        if sys.platform != "linux":
            return Probe(
                problem="bubblewrap exists only for Linux", remedy="Approve each command, or use --no-sandbox."
            )
        remedy = "Install it (sudo apt install bubblewrap, or dnf or pacman); in a container, use --no-sandbox."
        return Probe(problem="bubblewrap (bwrap) is not installed", remedy=remedy)
    # Most containers allow namespaces but no new /proc. Commands can do without it.
    for proc in ([Mount("proc", Path("/proc"))], []):
        error_text = _try(program, [*system_mounts(), Mount("dev", Path("/dev")), *proc])
        if not error_text:
            return Probe(program, mounts_proc=bool(proc))
    if re.search("uid map|RTM_NEWADDR", error_text):
        return Probe(problem=error_text, remedy=f"{_APPARMOR} {_CONTAINER}")
    return Probe(problem=error_text, remedy=f"{_CONTAINER} {_NAMESPACES}")


def _try(program: Path, mounts: list[Mount]) -> str:
    argv = [str(program), *bubblewrap.arguments(mounts, network=False, cwd=Path("/")), *bubblewrap.SHELL]
    script = bubblewrap.script("echo ready")
    try:
        done = subprocess.run(argv, input=script, capture_output=True, timeout=10, start_new_session=True)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} did not run ({type(error).__name__})"
    if done.returncode == 0 and done.stdout.strip() == b"ready":
        return ""
    return one_line(done.stderr.decode(errors="replace"), 300) or f"{program} ended with status {done.returncode}"
