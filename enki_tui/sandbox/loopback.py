"""One network with nothing but loopback, in which a session's commands can reach each other's servers."""

import json
import os
import subprocess
import threading
import weakref
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.sandbox.policy import PathPolicy


class Loopback:
    """A network namespace. Only two of our descriptors keep it alive, so it cannot outlive Enkiball."""

    def __init__(self) -> None:
        self.entry: list[str] = []  # The prefix that runs a command line in the namespace. Empty until that exists.
        self._making = threading.Lock()

    def make(self, bwrap: Path, policy: PathPolicy) -> None:
        """Create the namespace, unless it exists. This blocks."""
        nsenter = policy.find_program("nsenter")
        cat = policy.find_program("cat")
        if not (nsenter and cat):
            raise ToolError("A background command needs nsenter (of util-linux), which is not installed.")
        with self._making:
            if not self.entry:
                user, net = (self._keep(descriptor) for descriptor in _new_namespaces(bwrap, cat))
                self.entry = [str(nsenter), "--preserve-credentials", f"--user={user}", f"--net={net}", "--"]

    def _keep(self, descriptor: int) -> str:
        weakref.finalize(self, os.close, descriptor)
        return f"/proc/{os.getpid()}/fd/{descriptor}"


def _new_namespaces(bwrap: Path, cat: Path) -> list[int]:
    # With --dev, bubblewrap would nest a second user namespace, which has no privileges over the network.
    argv = [
        str(bwrap),
        "--unshare-user",
        "--unshare-net",
        "--die-with-parent",
        "--ro-bind",
        "/",
        "/",
        "--json-status-fd",
    ]
    reader, writer = os.pipe()
    pipe = subprocess.PIPE
    try:
        with open(reader, "rb") as status:
            with open(writer, "wb"):
                holder = subprocess.Popen(
                    [*argv, str(writer), str(cat)],
                    bufsize=0,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    env={},
                    pass_fds=[writer],
                )
            with holder:
                assert holder.stdin and holder.stdout and holder.stderr
                holder.stdin.write(b"\n")
                if not holder.stdout.readline():  # An echo from cat shows that loopback is up.
                    raise OSError(holder.stderr.read().decode(errors="replace").strip())
                pid = json.loads(status.readline())["child-pid"]
                return [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
    except OSError as error:
        raise ToolError(f"The network for background commands cannot be made: {error}") from None
