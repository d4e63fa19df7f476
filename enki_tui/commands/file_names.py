"""File names to complete: any in the workspace by a part of its path, or those in one folder."""

import asyncio
import contextlib
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.disk import in_thread
from enki_tui.tools.walk import HEAVY_FOLDERS, walk

MOST_CHOICES = 50
_MOST_FILES = 500_000
_FRESH_SECONDS = 5
_LISTING_SECONDS = 10


class FileNames:
    """Completes the workspace's file names, from a list that is kept for a short time."""

    def __init__(self, policy: PathPolicy) -> None:
        self._policy = policy
        # All the names, the shortest first, in one string that a regex can race through.
        self._lines: str | None = None
        self._listing: asyncio.Task[None] | None = None
        self._listed_at = 0.0

    async def matching(self, part: str) -> list[str]:
        """An old listing answers at once, while a new one is made for the next key."""
        if self._listing is None or (self._listing.done() and time.monotonic() - self._listed_at > _FRESH_SECONDS):
            self._listing = asyncio.create_task(self._list())
        if self._lines is None:
            await asyncio.shield(self._listing)
        return await asyncio.to_thread(self._best, self._lines or "", part)

    async def _list(self) -> None:
        self._lines = await in_thread(self._all_names)
        self._listed_at = time.monotonic()

    def _all_names(self, abandoned: threading.Event) -> str:
        files = list(islice(self._files(abandoned), _MOST_FILES))
        folders = {name.rpartition("/")[0] for name in files}
        folders |= {folder[: slash.start()] for folder in folders for slash in re.finditer("/", folder)}
        return "\n" + "\n".join(sorted(sorted([*files, *(f"{name}/" for name in folders if name)]), key=len)) + "\n"

    def _files(self, abandoned: threading.Event) -> Iterator[str]:
        policy = self._policy
        output = b""
        if ripgrep := policy.find_program("rg"):
            flags = ["--files", "--null", "--hidden", "--no-config", "--no-require-git", "--no-messages"]
            argv = [str(ripgrep), *flags, *(f"--glob=!{name}" for name in HEAVY_FOLDERS)]
            try:
                output = subprocess.run(
                    argv, cwd=policy.workspace, capture_output=True, timeout=_LISTING_SECONDS
                ).stdout
            except (subprocess.TimeoutExpired, OSError) as error:
                output = getattr(error, "stdout", None) or b""
            names = output.decode(errors="replace").split("\0")[:-1]
        else:
            found = walk(policy.workspace, policy, abandoned, depth=99, hidden=True)
            names = [item.relative for item in islice(found, _MOST_FILES) if not (item.is_folder or item.skipped)]
        return (name for name in names if name.isprintable())

    def _best(self, lines: str, part: str) -> list[str]:
        typed = re.escape(part)
        found = dict[str, None]()
        scattered = "".join(f"[^\\n{re.escape(letter)}]*+{re.escape(letter)}" for letter in part)
        # From the start of a name or of a path, anywhere in it, and then with gaps.
        for pattern in (rf"[\n/]{typed}[^/\n]*+/?(?=\n)", rf"\n{typed}", typed, rf"\n{scattered}"):
            for match in re.finditer(pattern, lines, re.IGNORECASE):
                end = lines.find("\n", match.start() + 1)
                name = lines[lines.rfind("\n", 0, end) + 1 : end] if end > 0 else ""
                is_the_folder_typed = name == part and name.endswith("/")
                if name and not is_the_folder_typed and self._is_in_view(name):
                    found[name] = None
                if len(found) == MOST_CHOICES:
                    return list(found)
        return list(found)

    def _is_in_view(self, name: str) -> bool:
        return not self._policy.conceals(self._policy.workspace / name, self._policy.workspace)


async def paths_beside(workspace: Path, typed: str) -> list[tuple[str, str]]:
    """As a shell would complete it."""
    folder, slash, start = typed.rpartition("/")

    def listed() -> list[tuple[str, str]]:
        with (
            contextlib.suppress(OSError, ValueError),
            os.scandir(workspace / os.path.expanduser(folder + slash)) as scan,
        ):
            wanted = (e for e in scan if e.name.lower().startswith(start.lower()) and (start or e.name[0] != "."))
            names = sorted(e.name + "/" * e.is_dir() for e in wanted if e.name.isprintable())
            return [(folder + slash + name, "") for name in names[:MOST_CHOICES]]
        return []

    return await asyncio.to_thread(listed)


async def suggest_path(agent: Agent, earlier: list[str], word: str) -> list[tuple[str, str]]:
    return await paths_beside(agent.permissions.paths.workspace, word)
