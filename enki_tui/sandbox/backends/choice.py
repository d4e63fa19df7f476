"""Chooses the back end, and says how to fix bubblewrap if that does not work."""

import re
import sys
from dataclasses import dataclass

from enki_tui.config.settings import BackendName
from enki_tui.core.errors import EnkiballError
from enki_tui.sandbox.backends.bubblewrap import Bubblewrap
from enki_tui.sandbox.backends.interface import Backend
from enki_tui.sandbox.backends.self_test import self_test
from enki_tui.sandbox.backends.standby import Standby
from enki_tui.sandbox.policy import PathPolicy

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
    """The back end that passed its self-test, if any, and what was wrong with those that were tried before it."""

    backend: Backend | None = None
    problem: str = ""
    remedy: str = ""


async def probe(wanted: BackendName, policy: PathPolicy, standby: Standby) -> Probe:
    if wanted == "seatbelt" or (wanted == "auto" and sys.platform == "darwin"):
        return await _seatbelt(policy)
    if sys.platform != "linux":
        return Probe(None, "bubblewrap and Landlock exist only for Linux", "Approve each command, or use --no-sandbox.")
    if wanted == "landlock":
        return await _landlock(policy)
    first = await _bubblewrap(policy, standby)
    if first.backend or wanted == "bubblewrap":
        return first
    second = await _landlock(policy)
    return Probe(second.backend, ", and ".join(filter(None, (first.problem, second.problem))), first.remedy)


async def _bubblewrap(policy: PathPolicy, standby: Standby) -> Probe:
    program = policy.find_program("bwrap")
    if program is None:
        remedy = "Install it (sudo apt install bubblewrap, or dnf or pacman); in a container, use --no-sandbox."
        return Probe(None, "bubblewrap (bwrap) is not installed", remedy)
    # Most containers allow namespaces but no new /proc. Commands can do without it.
    for mounts_proc in (True, False):
        backend = Bubblewrap(program, standby, mounts_proc)
        if not (problem := await self_test(backend, policy)):
            return Probe(backend)
    if re.search("uid map|RTM_NEWADDR", problem):
        return Probe(None, problem, f"{_APPARMOR} {_CONTAINER}")
    return Probe(None, problem, f"{_CONTAINER} {_NAMESPACES}")


async def _landlock(policy: PathPolicy) -> Probe:
    from enki_tui.sandbox.backends.landlock import Landlock

    try:
        backend = Landlock.of_this_kernel()
    except EnkiballError as error:
        problem = str(error)
    else:
        if not (problem := await self_test(backend, policy)):
            return Probe(backend)
    return Probe(None, problem, 'Set sandbox.backend to "auto" to try bubblewrap.')


async def _seatbelt(policy: PathPolicy) -> Probe:
    from enki_tui.sandbox.backends import seatbelt

    backend = seatbelt.Seatbelt()
    problem = await self_test(backend, policy) if seatbelt.PROGRAM.exists() else "Seatbelt exists only on macOS"
    return Probe(None, problem, "Approve each command, or use --no-sandbox.") if problem else Probe(backend)
