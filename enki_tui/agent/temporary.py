"""Where an agent keeps what is not to be saved."""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.scratch import delete_folder


class TemporaryFolder:
    """Made on first use, and hidden from the tools. It also goes when a program lets go of its agent, or exits."""

    def __init__(self, policy: PathPolicy) -> None:
        self._policy = policy
        self._remove: Callable[[], object] = lambda: None

    @cached_property
    def path(self) -> Path:
        path = real(tempfile.mkdtemp(prefix="enkiball-"))
        self._remove = weakref.finalize(self, _remove, path, os.getpid())
        self._policy.private += (path,)
        return path

    def close(self) -> None:
        self._remove()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # And not a forked child that is exiting.
        delete_folder(folder)
