"""A script that runs one command on the host and leaves none of its processes behind.

Usage: python -I -S supervisor.py LIFELINE_FD COMMAND. It kills the command's whole tree when the shell ends or when
the lifeline pipe closes, which it does however Enkiball dies. SIGTERM is passed on.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def supervise(lifeline: int, command: str) -> int:
    if sys.platform == "linux":
        # Daemons that leave their process group then become our children, instead of init's.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    restored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and children would inherit that.
    shell = os.posix_spawnp("bash", ["bash", "-c", command], os.environ, setpgroup=0, setsigdef=restored)
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(shell, signal.SIGTERM))
    try:
        while lifeline not in select.select([lifeline, woken], [], [])[0]:
            os.read(woken, 4096)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == shell:
                    status = os.waitstatus_to_exitcode(ended[1])
                    return status if status >= 0 else 128 - status
        return 128 + signal.SIGKILL
    finally:
        with contextlib.suppress(OSError):
            os.killpg(shell, signal.SIGKILL)
        _kill_children()


def _kill_children() -> None:
    with contextlib.suppress(OSError):
        while True:
            with open(f"/proc/self/task/{os.getpid()}/children") as listing:
                children = [int(pid) for pid in listing.read().split()]
            if not children:
                return
            for pid in children:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2]))
