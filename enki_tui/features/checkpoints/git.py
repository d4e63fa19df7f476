"""Runs git on our shadow repository, with the workspace as its work tree, ignoring user and system settings."""

import asyncio
import contextlib
import fcntl
import os
import re
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Literal

from enki_tui.core.errors import EnkiballError, is_disk_full
from enki_tui.core.text import one_line
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.process import output_of
from enki_tui.sandbox.small_files import read_small

LAYOUT = ("info", "trees", "left-out", "alive")  # Our own folders in the repository.
_USUAL_SECONDS = 120
# Files are stored byte for byte, whatever the workspace's .gitattributes say.
_ATTRIBUTES = "* -text -filter -ident !working-tree-encoding !eol !diff\n"
_SETTINGS = ("core.looseCompression=1", "core.quotePath=false", "core.excludesFile=/dev/null")


class CheckpointError(EnkiballError):
    """A checkpoint could not be taken or read."""

    def __init__(self, reason: str, *, is_disk_full: bool = False) -> None:
        super().__init__("storage", reason)
        self.is_disk_full = is_disk_full


class CannotCheckpoint(CheckpointError):
    """A failure that would recur, so later turns do not try to take a checkpoint."""


class TooSlow(CannotCheckpoint):
    """A git command ran past its time limit."""


class GitFailed(CheckpointError):
    """A git command exited with an error."""


class ShadowGit:
    """Runs git commands on the shadow repository, the one that holds the checkpoints."""

    def __init__(self, folder: Path, policy: PathPolicy) -> None:
        self.folder = folder
        self.lock_file = folder / "lock"
        self._policy = policy
        self._program: Path | None = None

    def make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.path.isfile(self.folder):
            self.folder.unlink()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.lock_file.touch()  # Its mtime records when the store was last used.

    def indexed_files(self) -> int:
        """As the index's header gives it."""
        with contextlib.suppress(OSError), (self.folder / "index").open("rb") as index:
            return int.from_bytes(index.read(12)[8:])
        return 0

    @contextlib.asynccontextmanager
    async def locked(self, *, create: bool = True) -> AsyncIterator[None]:
        """Hold the store's lock. All sessions of a workspace share one store."""
        try:
            self.make_folder()
            with self.lock_file.open("w") as lock:
                while not _try_lock(lock.fileno()):
                    await asyncio.sleep(0.05)
                (self.folder / "index.lock").unlink(missing_ok=True)  # Left by a git that was killed.
                if create:
                    await self.create()
                yield
        except OSError as error:
            reason = f"{error.filename or self.folder}: {error.strerror}"
            raise CheckpointError(reason, is_disk_full=is_disk_full(error)) from None

    async def create(self) -> None:
        """Initialise the repository, keeping any existing content. The caller must hold the lock."""
        if read_small(self.folder / "info/attributes") == _ATTRIBUTES:
            return
        for name in ("HEAD.lock", "config.lock"):
            (self.folder / name).unlink(missing_ok=True)
        await self.run("init", "--quiet", "--bare", "--template=", work_tree=False)
        for name in LAYOUT:
            (self.folder / name).mkdir(exist_ok=True)
        (self.folder / "info/attributes").write_text(_ATTRIBUTES)

    async def names(
        self, *arguments: str, seconds: float = _USUAL_SECONDS, index: str = "index", work_tree: Path | None = None
    ) -> list[str]:
        """Run a command that prints NUL-terminated items, and return the items."""
        output = await self.run(*arguments, seconds=seconds, index=index, work_tree=work_tree)
        return os.fsdecode(output).split("\0")[:-1]

    async def feed(self, *arguments: str, items: Iterable[str], index: str = "index") -> None:
        if stdin := b"".join(os.fsencode(item) + b"\0" for item in items):
            await self.run(*arguments, stdin=stdin, index=index)

    async def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        seconds: float = _USUAL_SECONDS,
        index: str = "index",
        work_tree: Path | Literal[False] | None = None,
        more_objects: Path | None = None,
    ) -> bytes:
        """`work_tree` defaults to the workspace. Pass False to run without a work tree."""
        self._program = self._program or self._policy.find_program("git")
        if self._program is None:
            raise CannotCheckpoint("git is not installed")
        env = {"GIT_DIR": str(self.folder), "GIT_INDEX_FILE": str(self.folder / index), "GIT_DEFAULT_HASH": "sha1"}
        env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}
        if work_tree is not False:
            env["GIT_WORK_TREE"] = str(work_tree or self._policy.workspace)
        if more_objects and more_objects.is_dir():
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = '"' + re.sub(r'["\\]', r"\\\g<0>", str(more_objects)) + '"'
        argv: list[str | Path] = [
            self._program,
            *(part for setting in _SETTINGS for part in ("-c", setting)),
            *arguments,
        ]
        try:
            done = await output_of(argv, cwd=self._policy.workspace, seconds=seconds, env=env, stdin=stdin)
        except TimeoutError:
            raise TooSlow(f"reading the workspace took over {seconds:g} s") from None
        if done.status:
            reason = f"git {arguments[0]} failed: {one_line(done.stderr.decode(errors='replace'), 300)}"
            is_full = re.search(rb"No space left|Out of diskspace|quota exceeded", done.stderr)
            raise GitFailed(reason, is_disk_full=bool(is_full))
        return done.stdout


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
