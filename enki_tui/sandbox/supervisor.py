"""A script that runs one command and leaves none of its processes behind.

Usage: python -I -S supervisor.py LIFELINE_FD COMMAND [PLAN_FD]. It kills the command's whole tree when the shell ends
or when the lifeline pipe closes, which it does however Enkiball dies. SIGTERM is passed on.

PLAN_FD is a file with a marshalled dict: `env`, and optionally `terminal` (stdout is one, and is to be the command's
input too), `prefix` (a command line to put before the shell), `ruleset` (a Landlock descriptor) and `filter` (a seccomp
program). They bind the command and not this script, which the command must not be able to stop.
The file is then overwritten with a dict of `killed` or `error`.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

GRACE_SECONDS = 0.1  # For what is about to end by itself, such as the reader in `tee >(gzip)`.
_PR_SET_SECCOMP = 22
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_LANDLOCK_RESTRICT_SELF = 446
_CAPABILITIES_VERSION = 0x20080522
# Root in a container needs this one for a workspace that another user owns. Landlock still decides which files it
# reaches.
_CAP_DAC_OVERRIDE = 1 << 1


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def children_of(pid: int) -> list[int]:
    try:
        with open(f"/proc/{pid}/task/{pid}/children") as listing:
            return [int(child) for child in listing.read().split()]
    except OSError:
        return []


def command_lines(pids: list[int]) -> list[str]:
    """Of those processes that still run."""
    lines = []
    for pid in pids:
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                lines.append(file.read(200).replace(b"\0", b" ").decode(errors="replace").strip())
        except OSError:
            continue
    return [line for line in lines if line]


def supervise(lifeline: int, command: str, plan_fd: int | None) -> int:
    if sys.platform == "linux":
        # Daemons that leave their process group then become our children, instead of init's.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    shell = os.fork()
    if shell == 0:
        _become_shell(command, plan_fd)
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(shell, signal.SIGTERM))
    try:
        while lifeline not in select.select([lifeline, woken], [], [])[0]:
            os.read(woken, 4096)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == shell:
                    if plan_fd is not None and children_of(os.getpid()):
                        time.sleep(GRACE_SECONDS)
                        _answer(plan_fd, {"killed": command_lines(children_of(os.getpid()))})
                    status = os.waitstatus_to_exitcode(ended[1])
                    return status if status >= 0 else 128 - status
        return 128 + signal.SIGKILL
    finally:
        _kill_tree(shell)


def _become_shell(command: str, plan_fd: int | None) -> None:
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and children would inherit that.
            signal.signal(number, signal.SIG_DFL)
        plan = {"env": dict(os.environ)}
        if plan_fd is not None:
            os.set_inheritable(plan_fd, False)
            plan = marshal.loads(os.pread(plan_fd, os.fstat(plan_fd).st_size, 0))
        if plan.get("terminal"):
            os.login_tty(os.dup(1))  # This starts a session, which is a process group too.
        else:
            os.setpgid(0, 0)
        if "ruleset" in plan:
            import warnings  # noqa: F401 - execvpe imports it, and Python's own files may be out of reach by then.

            _confine(plan["ruleset"], plan["filter"])  # type: ignore[arg-type]
        argv = [*plan.get("prefix", ()), "bash", "-c", command]
        os.execvpe(argv[0], argv, plan["env"])
    except BaseException as error:
        if plan_fd is None:
            print(error, file=sys.stderr)
        else:
            _answer(plan_fd, {"error": str(error)})
    finally:
        os._exit(127)


def _confine(ruleset: int, instructions: bytes) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(name: str, result: int) -> None:
        if result != 0:
            raise OSError(f"{name} failed: {os.strerror(ctypes.get_errno())}")

    kept = _CAP_DAC_OVERRIDE if os.geteuid() == 0 else 0
    header = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0)
    held = (ctypes.c_uint32 * 6)()
    checked("capget", libc.capget(header, held))
    checked("capset", libc.capset(header, (ctypes.c_uint32 * 6)(held[0] & kept, held[1] & kept)))
    checked("no_new_privs", libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked("Landlock", libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
    program = _Program(len(instructions) // 8, instructions)
    checked("seccomp", libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(program), 0, 0))


def _answer(plan_fd: int, answer: dict[str, object]) -> None:
    os.pwrite(plan_fd, marshal.dumps(answer), 0)


def _kill_tree(shell: int) -> None:
    try:  # noqa: SIM105 - contextlib would add a millisecond to each command.
        os.killpg(shell, signal.SIGKILL)
    except OSError:
        pass
    while children := children_of(os.getpid()):
        for pid in children:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # It runs as another user, by sudo.
                return


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else None))
