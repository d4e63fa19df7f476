"""The namespaces that a session's commands share. Only our descriptors keep them alive, so none outlives Enkiball."""

import asyncio
import json
import os
import socket
import subprocess
import weakref
from pathlib import Path

from enki_tui.sandbox.host import loader_variables, python_script
from enki_tui.sandbox.policy import PathPolicy

_MOST_DESCRIPTORS = 64
_HELPER_SECONDS = 30


class Namespace:
    """A descriptor of a namespace, which is closed when nothing refers to it any more."""

    def __init__(self, descriptor: int) -> None:
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        weakref.finalize(self, os.close, descriptor)


class UserNamespace:
    """It owns the session's network and its overlays, so that making those needs no privilege."""

    def __init__(self, bwrap: Path, policy: PathPolicy) -> None:
        """This blocks, and raises OSError if there can be none."""
        nsenter = policy.find_program("nsenter")
        cat = policy.find_program("cat")
        if not (nsenter and cat):
            raise OSError("nsenter (of util-linux) is not installed")
        self._nsenter = nsenter
        self._namespace = Namespace(_new_user_namespace(bwrap, cat))

    @property
    def path(self) -> str:
        return self._namespace.path

    def entry(self, network: Namespace | None, mounts: Namespace | None) -> list[str]:
        """The prefix that runs a command line in these namespaces."""
        options = [
            f"--{kind}={namespace.path}" for kind, namespace in (("net", network), ("mount", mounts)) if namespace
        ]
        return [str(self._nsenter), "--preserve-credentials", f"--user={self.path}", *options, "--"] if options else []


async def run_helper(job: str, *arguments: object) -> list[int]:
    """Run a job of namespace_helper.py, and return the descriptors that it made. Raises OSError."""
    ours, theirs = socket.socketpair()
    argv = [*python_script("namespace_helper.py"), job, *map(str, arguments)]

    def run() -> subprocess.CompletedProcess[bytes]:
        with theirs:
            env = loader_variables()
            return subprocess.run(
                argv, stdin=theirs.fileno(), capture_output=True, cwd="/", env=env, timeout=_HELPER_SECONDS
            )

    with ours:
        try:
            done = await asyncio.to_thread(run)
        except subprocess.TimeoutExpired:
            raise OSError(f"the helper for {job} did not end") from None
        if done.returncode != 0:
            raise OSError(done.stderr.decode(errors="replace").strip()[-300:])
        descriptors = socket.recv_fds(ours, 1, _MOST_DESCRIPTORS)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def _new_user_namespace(bwrap: Path, cat: Path) -> int:
    """Bubblewrap makes it, as AppArmor may let no other program."""
    # With --dev, it would nest a second one, and return that.
    argv = [str(bwrap), "--unshare-user", "--die-with-parent", "--ro-bind", "/", "/", "--json-status-fd"]
    reader, writer = os.pipe()
    pipe = subprocess.PIPE
    with open(reader, "rb") as status:
        with open(writer, "wb"):
            argv += [str(writer), str(cat)]
            holder = subprocess.Popen(argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env={}, pass_fds=[writer])
        with holder:
            assert holder.stdin and holder.stdout and holder.stderr
            holder.stdin.write(b"\n")
            if not holder.stdout.readline():  # An echo from cat shows that the user is mapped.
                raise OSError(holder.stderr.read().decode(errors="replace").strip())
            return os.open(f"/proc/{json.loads(status.readline())['child-pid']}/ns/user", os.O_RDONLY)
