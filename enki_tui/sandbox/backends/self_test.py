"""Proves that a back end confines, before it is trusted with a command."""

import contextlib
import os
import shlex
import socket
import tempfile
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.core.text import one_line
from enki_tui.sandbox import mounts, toolchains
from enki_tui.sandbox.backends.interface import Backend, Launch, Mount
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.policy import PathPolicy, real

_SECONDS = 10


async def self_test(backend: Backend, policy: PathPolicy) -> str:
    """What is wrong, or an empty string if a write outside, a read of the config folder and a connection all fail."""
    try:
        with tempfile.TemporaryDirectory(prefix="enkiball-") as name, socket.socket() as server:
            with contextlib.suppress(OSError):  # Where even loopback is down, there is nothing to connect to.
                server.bind(("127.0.0.1", 0))
                server.listen()
            return await _try_to_escape(backend, policy, real(name), server.getsockname()[1])
    except EnkiballError as error:
        return str(error).removeprefix("The sandbox could not start the command: ").removesuffix(". Try --doctor.")
    except OSError as error:
        return f"{backend.name} could not be tried ({error.strerror or error})"


async def _try_to_escape(backend: Backend, policy: PathPolicy, folder: Path, port: int) -> str:
    (workspace := folder / "workspace").mkdir()
    (config := folder / "config").write_text("a stand-in, since the real folder may be yet to be made")
    mounted = [*toolchains.system_mounts(), Mount("write", workspace)]
    mounted += list(mounts.covering_mounts(policy.private, mounted))
    secrets = (config, *(path / "enki.json" for path in policy.private))
    script = "\n".join(
        (
            "exec 2>/dev/null; : > inside",
            f": > {shlex.quote(str(folder / 'outside'))}",
            *(f"read -rn1 < {shlex.quote(str(path))} && echo read" for path in secrets),
            f": <>/dev/tcp/127.0.0.1/{port} && echo connected",
            "echo done",
        )
    )
    output = bytearray()
    env = {"PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))}
    ended = await backend.run(Launch(script, mounted, workspace, env), output.extend, Clock(_SECONDS))
    said = output.decode(errors="replace")
    if "done" not in said.split() or not (workspace / "inside").exists():
        return one_line(said, 300) or f"a trial command in {backend.name} ended with status {ended.status}"
    escapes = {
        "wrote outside its folder": (folder / "outside").exists(),
        "read the config folder": "read" in said.split(),
        "made a connection": "connected" in said.split(),
    }
    happened = [what for what, has_happened in escapes.items() if has_happened]
    return f"{backend.name} failed its self-test: a command {' and '.join(happened)}" if happened else ""
