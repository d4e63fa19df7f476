"""Runs git on a repository of our own, with the workspace as its work tree and with nobody's settings."""

import asyncio
import contextlib
import fcntl
import os
import signal
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.core.text import one_line
from enki_tui.core.waiting import in_time
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.process import started

_USUAL_SECONDS = 120
# Files are stored byte for byte, whatever the workspace's .gitattributes say.
_ATTRIBUTES = "* -text -filter -ident !working-tree-encoding !eol !diff\n"
_SETTINGS = ("core.looseCompression=1", "core.quotePath=false", "core.excludesFile=/dev/null")


class CheckpointError(EnkiballError):
    def __init__(self, reason: str) -> None:
        super().__init__("storage", reason)


class TooSlow(CheckpointError):
    pass


class GitFailed(CheckpointError):
    pass


class ShadowGit:
    def __init__(self, folder: Path, policy: PathPolicy) -> None:
        self.folder = folder
        self._policy = policy
        self._program: Path | None = None

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """All the sessions of a workspace share its store, and take turns at it."""
        try:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with (self.folder / "lock").open("w") as lock:
                while not _try_lock(lock.fileno()):
                    await asyncio.sleep(0.05)
                (self.folder / "index.lock").unlink(missing_ok=True)  # Left by a git that was killed.
                if not (self.folder / "info/attributes").exists():
                    await self._create()
                yield
        except OSError as error:
            raise CheckpointError(f"{error.filename or self.folder}: {error.strerror}") from None

    async def _create(self) -> None:
        await self.run("init", "--quiet", "--bare", "--template=", work_tree=False)
        for name in ("info", "trees", "left-out", "alive"):
            (self.folder / name).mkdir(exist_ok=True)
        (self.folder / "info/attributes").write_text(_ATTRIBUTES)

    async def names(self, *arguments: str, seconds: float = _USUAL_SECONDS) -> list[str]:
        """The output of a command that ends each item with a NUL."""
        return os.fsdecode(await self.run(*arguments, seconds=seconds)).split("\0")[:-1]

    async def feed(self, *arguments: str, items: Iterable[str], index: str = "index") -> None:
        if given := b"".join(os.fsencode(item) + b"\0" for item in items):
            await self.run(*arguments, given=given, index=index)

    async def run(
        self,
        *arguments: str,
        given: bytes = b"",
        seconds: float = _USUAL_SECONDS,
        index: str = "index",
        work_tree: bool = True,
    ) -> bytes:
        self._program = self._program or self._policy.find_program("git")
        if self._program is None:
            raise CheckpointError("git is not installed")
        env = {"GIT_DIR": str(self.folder), "GIT_INDEX_FILE": str(self.folder / index), "GIT_DEFAULT_HASH": "sha1"}
        env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}
        env |= {"GIT_WORK_TREE": str(self._policy.workspace)} if work_tree else {}
        pipe, settings = asyncio.subprocess.PIPE, (part for setting in _SETTINGS for part in ("-c", setting))
        starting = asyncio.create_subprocess_exec(
            self._program,
            *settings,
            *arguments,
            stdin=pipe if given else asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            cwd=self._policy.workspace,
            env=env,
            start_new_session=True,  # Ctrl+C is for the turn, whose last snapshot must still be taken.
        )
        process = await started(starting, lambda pid: os.kill(pid, signal.SIGKILL))
        try:
            output, complaint = await in_time(process.communicate(given or None), seconds)
        except TimeoutError:
            raise TooSlow(f"reading the workspace took over {seconds:g} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)  # process.kill() may reap it behind asyncio's back.
                await process.communicate()
        if process.returncode:
            raise GitFailed(f"git {arguments[0]} failed: {one_line(complaint.decode(errors='replace'), 300)}")
        return output


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
